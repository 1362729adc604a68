"""Checking the tables of a standard's TOML file, and making signs of them."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.signs.drawings import Drawing
from artifact_design.signs.file_names import BUILT_IN, FORMAT_VERSION
from artifact_design.signs.lettering import FONT_SUFFIXES, built_in_font, lettering, within_border
from artifact_design.signs.sign_page import check_fills_page, check_not_hollow
from artifact_design.signs.standard import SYMBOL, Color, Region, Sign, Standard, as_color
from patch3d.core.color import parse_color
from patch3d.core.errors import InputError
from patch3d.core.names import hint, plain_name

MAX_SIGNS = 500
MAX_REGIONS = 32  # In one sign.
_BUILT_IN_BLANKS = ("round", "triangle")
_OPAQUE = 0.99

# The keys that each kind of table may have, with their types.
_FILE_KEYS = {"format_version": int, "name": str, "signs": list, "every_sign": dict}
_REGION_KEYS = {"name": str, "drawing": str, "color": str | list}
_SHARED_KEYS = {"blank": str, "font": str, "color": str | list, "regions": list, "free": list}
_SIGN_KEYS = {"name": str, "pictogram": str, "text": str, "gtsrb_class": int, **_SHARED_KEYS}

Table = dict[str, Any]
ReadDrawing = Callable[[str], Drawing]  # From the name that a table gives.


def standard_from_document(document: Table, file: Path, saved_links: Collection[str]) -> Standard:
    """Makes the standard that a parsed TOML file describes, and reads its drawings.

    Args:
        document: The file's contents.
        file: Its resolved path. The drawings lie in or below its folder.
        saved_links: The `Drawing.link` of each drawing that is to be taken as it is, unchecked.
    """
    version = document.get("format_version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise InputError(f"format_version is {version!r}; this release reads {FORMAT_VERSION}")
    _check_table(document, _FILE_KEYS, required={"signs"}, where="the file")
    shared = document.get("every_sign", {})
    _check_table(shared, _SHARED_KEYS, required=set(), where="[every_sign]")
    check_sign_count("it", document["signs"])

    read_once = functools.cache(functools.partial(Drawing.read, accepted=saved_links))

    def read(name: str) -> Drawing:
        return read_once(_inside(file.parent, name))

    signs = []
    for number, table in enumerate(document["signs"], start=1):
        where = f"sign {number}"
        _check_table(table, _SIGN_KEYS, required={"name", "blank"} - shared.keys(), where=where)
        sign = _sign(shared | table, where, file.parent, read)
        if not saved_links or sign.blank.link() not in saved_links:
            _check_blank(sign, where)
        signs.append(sign)
    return standard_of_distinct(document.get("name", file.stem), signs)


def check_sign_count(holder: str, signs: Sequence[Any]) -> None:
    if not 2 <= len(signs) <= MAX_SIGNS:
        raise InputError(f"{holder} has {len(signs)} signs; give from 2 to {MAX_SIGNS}")


def standard_of_distinct(name: str, signs: Sequence[Sign]) -> Standard:
    """The standard of these signs, unless two of them share a name or a GTSRB class."""
    for key in ("name", "gtsrb_class"):
        values = [getattr(sign, key) for sign in signs if getattr(sign, key) is not None]
        if repeated := {value for value in values if values.count(value) > 1}:
            raise InputError(f"two signs have {key} = {min(repeated)!r}; give each its own")
    return Standard(name, tuple(signs))


def _check_table(table: Any, kinds: dict[str, Any], required: set[str], where: str) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{where} is {table!r}; write it as a table of keys and values")
    for key, value in table.items():
        if key not in kinds:
            raise InputError(f"{where} has the unknown key {key!r}; {hint(key, kinds)}")
        if value == "":
            raise InputError(f"{where} has an empty {key!r}")
        if not isinstance(value, kinds[key]):
            kind = getattr(kinds[key], "__name__", kinds[key])
            raise InputError(f"{where} has {key} = {value!r}; give a value of type {kind}")
    if missing := required - table.keys():
        raise InputError(f"{where} has no {min(missing)!r}")


def _check_blank(sign: Sign, where: str) -> None:
    layers = [sign.blank, *(region.drawing for region in sign.regions)]
    alpha = np.max([drawing.pixels[..., 3] for drawing in layers], 0)
    try:
        check_fills_page(alpha)
        check_not_hollow(alpha >= alpha.max() / 2)
    except InputError as error:
        raise InputError(f"{where}, on {sign.blank.name}: {error}") from None


def _sign(table: Table, where: str, folder: Path, read: ReadDrawing) -> Sign:
    blank = read(table["blank"])
    regions = _listed_regions(table, where, read)
    if "text" in table and ("pictogram" in table or "font" not in table):
        raise InputError(f"{where} has a text; give it a font, and no pictogram")
    if "pictogram" in table:
        regions.append(Region(SYMBOL, _pictogram(table["pictogram"], read), _color(table)))
    elif "font" in table:
        text = lettering(table.get("text") or table["name"], _font_file(table["font"], folder))
        bare_sign = Sign(table["name"], blank, tuple(regions)).painted()
        regions.append(Region(SYMBOL, within_border(text, bare_sign), _color(table)))
    elif not regions or "color" in table:
        raise InputError(f"{where} has no 'pictogram'; give one, or a font, or only regions")
    return Sign(table["name"], blank, _set_free(regions, table, where), table.get("gtsrb_class"))


def _listed_regions(sign: Table, where: str, read: ReadDrawing) -> list[Region]:
    tables = sign.get("regions", [])
    if len(tables) > MAX_REGIONS:
        raise InputError(f"{where} has more than the limit of {MAX_REGIONS} regions")
    regions = []
    for table in tables:
        _check_table(table, _REGION_KEYS, {"name", "drawing"}, where=f"a region of {where}")
        regions.append(Region(table["name"], read(table["drawing"]), _color(table)))
    return regions


def _pictogram(name: str, read: ReadDrawing) -> Drawing:
    pictogram = read(name)
    if pictogram.pixels[..., 3].min() > _OPAQUE:
        raise InputError(f"{name} would hide its blank; give it a transparent background")
    return pictogram


def _font_file(font: str, folder: Path) -> Path:
    return _inside(folder, font) if font.lower().endswith(FONT_SUFFIXES) else built_in_font(font)


def _set_free(regions: list[Region], sign: Table, where: str) -> tuple[Region, ...]:
    """The regions, of which just those that the sign's table names are free, or its symbols."""
    names = [plain_name(region.name) for region in regions]
    if len(set(names)) < len(names):
        raise InputError(f"{where} has the regions {', '.join(names)}; give each its own name")
    listed = [str(name) for name in sign.get("free", [])]
    for name in listed:
        if not any(region.is_among([name]) for region in regions):
            raise InputError(f"{where} has no region {name!r} to set free; {hint(name, names)}")
    free = listed if "free" in sign else [SYMBOL]
    return tuple(dataclasses.replace(region, free=region.is_among(free)) for region in regions)


def _inside(folder: Path, name: str) -> Path:
    """A standard from someone else must not copy the user's other files into a run."""
    if name.lower() in _BUILT_IN_BLANKS:
        return BUILT_IN / f"gtsrb7/blanks/{name.lower()}.svg"
    if "\0" in name:
        raise InputError(f"{name!r} is not a file's name; write backslashes in it as /")
    file = (folder / name.replace("\\", "/")).resolve()
    if not file.is_relative_to(folder):
        raise InputError(f"the file {name!r} lies outside the standard's folder; move it inside")
    return file


def _is_channel(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _color(table: Table) -> Color | None:
    if (value := table.get("color")) is None:
        return None
    if isinstance(value, str):
        return as_color(parse_color(value))
    if len(value) != 3 or not all(map(_is_channel, value)):
        raise InputError(
            f'color is {value}; give three numbers in [0, 1], or text such as "#0044cc"'
        )
    return as_color(value)
