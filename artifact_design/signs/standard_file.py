"""Reading and writing a standard as a TOML file beside its drawings."""

import dataclasses
import functools
import itertools
import re
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from artifact_design.signs.drawings import Drawing
from artifact_design.signs.lettering import FONT_SUFFIXES, built_in_font, lettering, within_border
from artifact_design.signs.sign_page import check_fills_page, check_not_hollow
from artifact_design.signs.standard import SYMBOL, Color, Region, Sign, Standard, as_color
from patch3d.core.errors import InputError
from patch3d.core.names import hint, plain_name
from patch3d.data.csv_tables import read_table
from patch3d.data.files import read_text

FORMAT_VERSION = 1
MAX_SIGNS, MAX_REGIONS = 500, 32
BUILT_IN = Path(__file__).parents[1] / "standards"
_FILE = "standard.toml"
_COLORS = "colors.csv"
_BLANKS = ("round", "triangle")
_REGION_KEYS = {"name": str, "drawing": str, "color": str | list}
_SHARED_KEYS = {"blank": str, "font": str, "color": str | list, "regions": list, "free": list}
_SIGN_KEYS = {"name": str, "pictogram": str, "text": str, "gtsrb_class": int, **_SHARED_KEYS}


def load_standard(source: str | Path = "gtsrb7") -> Standard:
    """Loads a built-in standard by name, a TOML file, or a folder.

    The folder holds `standard.toml`, or else one SVG of each whole sign.
    """
    built_in = {file.parent.name: file for file in sorted(BUILT_IN.glob(f"*/{_FILE}"))}
    path = Path(source).expanduser()
    file = path / _FILE if path.is_dir() else path
    if not file.is_file():
        if _was_saved(file):
            raise InputError(
                f"{file} is missing from a saved standard; restore it from a copy, "
                "or train again in a new workdir"
            )
        drawn = [f for f in path.glob("[!.]*") if f.suffix.lower() == ".svg"]
        if drawn:
            return _from_whole_signs(path, drawn)
        if source not in built_in:
            raise InputError(
                f"there is no standard {str(file)!r}; "
                f"give a TOML file, a folder of SVGs, or one of {', '.join(built_in)}"
            )
        file = built_in[str(source)]
    try:
        return _read(file)
    except InputError as error:
        if not _was_saved(file):
            raise
        raise InputError(
            f"{error}. If this saved standard is damaged, restore it from a copy, "
            "or train again in a new workdir"
        ) from None


def _read(file: Path) -> Standard:
    text = read_text(file)
    try:
        document = tomllib.loads(text)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None
    try:
        standard = _parse(document, file.resolve())
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if _was_saved(file) and file.with_name("scenes.safetensors").is_file():
        _check_not_cut_short(file, standard)
    return standard


def _check_not_cut_short(file: Path, standard: Standard) -> None:
    """A trained model's standard that is cut at the end of a line is still valid TOML."""
    listed = list(read_table(file.with_name(_COLORS), "region"))
    regions = [region for sign in standard.signs for region in sign.regions]
    if not listed:
        return
    lost_color = regions[-1].color is None and listed[-1].get("color", "").startswith("#")
    if len(regions) < len(listed) or lost_color:
        raise InputError(
            f"{file} ends before all that {_COLORS} lists; delete that table if you meant it"
        )


def _was_saved(file: Path) -> bool:
    return file.name == _FILE and file.with_name(_COLORS).is_file()


def _saved_links(file: Path) -> set[str]:
    """The links of the drawings that `save_standard` wrote here, which its artwork embeds.

    A model has learnt these as they were first rendered, so they are never rewritten.
    """
    artwork = file.parent.glob("artwork/*.svg") if _was_saved(file) else ()
    links = (re.findall(rb'href="([^"]*)"', each.read_bytes()) for each in artwork)
    return {link.decode("latin-1") for link in itertools.chain.from_iterable(links)}


def _from_whole_signs(folder: Path, files: list[Path]) -> Standard:
    from artifact_design.signs.tracing import signs_from_files

    stems = {file.stem for file in files}
    for other in sorted(folder.glob("[!.]*")):
        if other.suffix.lower() == ".toml":
            raise InputError(f"{folder} holds {other.name}; give that file, or only whole signs")
        if other.suffix.lower() in (".png", ".jpg", ".svgz") and other.stem not in stems:
            raise InputError(f"{other} would be left out; give each whole sign as a plain SVG")
    _check_count(str(folder), files)
    return _checked(folder.resolve().name, signs_from_files(files))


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


def _parse(document: dict[str, Any], file: Path) -> Standard:
    if str(document.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise InputError(
            f"format_version is {document['format_version']!r}; this release reads {FORMAT_VERSION}"
        )
    kinds = {"format_version": int, "name": str, "signs": list, "every_sign": dict}
    _check_table(document, kinds, {"signs"}, "the file")
    shared = document.get("every_sign", {})
    saved_links = _saved_links(file)
    read = functools.cache(functools.partial(Drawing.read, accepted=saved_links))
    signs = []
    _check_table(shared, _SHARED_KEYS, set(), "[every_sign]")
    _check_count("it", document["signs"])
    for number, entry in enumerate(document["signs"], start=1):
        _check_table(entry, _SIGN_KEYS, {"name", "blank"} - shared.keys(), f"sign {number}")
        sign = _sign(shared | entry, f"sign {number}", file.parent, read)
        if not saved_links or sign.blank.link() not in saved_links:
            _check_blank(sign, f"sign {number}")
        signs.append(sign)
    return _checked(document.get("name", file.stem), signs)


def _check_blank(sign: Sign, where: str) -> None:
    layers = [sign.blank, *(region.drawing for region in sign.regions)]
    alpha = np.max([drawing.pixels[..., 3] for drawing in layers], 0)
    try:
        check_fills_page(alpha)
        check_not_hollow(alpha >= alpha.max() / 2)
    except InputError as error:
        raise InputError(f"{where}, on {sign.blank.name}: {error}") from None


def _sign(entry: dict[str, Any], where: str, folder: Path, read: Callable[[Path], Drawing]) -> Sign:
    blank = read(_inside(folder, entry["blank"]))
    regions = []
    if len(entry.get("regions", [])) > MAX_REGIONS:
        raise InputError(f"{where} has more than the limit of {MAX_REGIONS} regions")
    for table in entry.get("regions", []):
        _check_table(table, _REGION_KEYS, {"name", "drawing"}, f"a region of {where}")
        regions.append(
            Region(table["name"], read(_inside(folder, table["drawing"])), _color(table))
        )
    if "text" in entry and ("pictogram" in entry or "font" not in entry):
        raise InputError(f"{where} has a text; give it a font, and no pictogram")
    if "pictogram" in entry:
        pictogram = read(_inside(folder, entry["pictogram"]))
        if pictogram.pixels[..., 3].min() > 0.99:
            raise InputError(
                f"{entry['pictogram']} would hide its blank; give it a transparent background"
            )
        regions.append(Region(SYMBOL, pictogram, _color(entry)))
    elif font := entry.get("font"):
        is_file = font.lower().endswith(FONT_SUFFIXES)
        font_file = _inside(folder, font) if is_file else built_in_font(font)
        text = lettering(entry.get("text", entry["name"]), font_file)
        bare_sign = Sign(entry["name"], blank, tuple(regions)).painted()
        regions.append(Region(SYMBOL, within_border(text, bare_sign), _color(entry)))
    elif not regions or "color" in entry:
        raise InputError(f"{where} has no 'pictogram'; give one, or a font, or only regions")
    names = [plain_name(region.name) for region in regions]
    if len(set(names)) < len(names):
        raise InputError(f"{where} has the regions {', '.join(names)}; give each its own name")
    free = list(map(str, entry.get("free", [])))
    for name in free:
        if not any(region.is_among([name]) for region in regions):
            raise InputError(f"{where} has no region {name!r} to set free; {hint(name, names)}")
    free = free if "free" in entry else [SYMBOL]
    regions = [dataclasses.replace(region, free=region.is_among(free)) for region in regions]
    return Sign(entry["name"], blank, tuple(regions), entry.get("gtsrb_class"))


def _check_count(holder: str, signs: Sequence[Any]) -> None:
    if not 2 <= len(signs) <= MAX_SIGNS:
        raise InputError(f"{holder} has {len(signs)} signs; give from 2 to {MAX_SIGNS}")


def _checked(name: str, signs: Sequence[Sign]) -> Standard:
    for key in ("name", "gtsrb_class"):
        values = [getattr(sign, key) for sign in signs if getattr(sign, key) is not None]
        if repeated := {value for value in values if values.count(value) > 1}:
            raise InputError(f"two signs have {key} = {min(repeated)!r}; give each its own")
    return Standard(name, tuple(signs))


def _inside(folder: Path, name: str) -> Path:
    """A standard from someone else must not copy the user's other files into a run."""
    if name.lower() in _BLANKS:
        return BUILT_IN / f"gtsrb7/blanks/{name.lower()}.svg"
    if "\0" in name:
        raise InputError(f"{name!r} is not a file's name; write backslashes in it as /")
    file = (folder / name.replace("\\", "/")).resolve()
    if not file.is_relative_to(folder):
        raise InputError(f"the file {name!r} lies outside the standard's folder; move it inside")
    return file


def _named_color(text: str) -> Color:
    try:
        red, green, blue, *alpha = ImageColor.getrgb(text.strip())
    except ValueError:
        raise InputError(f'color is {text!r}; give a name, or text such as "#0044cc"') from None
    if alpha not in ([], [255]) or max(red, green, blue) > 255:
        raise InputError(f"color is {text!r}; give an opaque one, with channels up to 255")
    return as_color([red / 255, green / 255, blue / 255])


def _color(table: dict[str, Any]) -> Color | None:
    if (value := table.get("color")) is None:
        return None
    if isinstance(value, str):
        return _named_color(value)
    if len(value) != 3 or not all(isinstance(c, int | float) and 0 <= c <= 1 for c in value):
        raise InputError(
            f'color is {value}; give three numbers in [0, 1], or text such as "#0044cc"'
        )
    return as_color(value)
