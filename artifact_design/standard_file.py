"""Reading and writing a standard as a TOML file beside its drawings."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from PIL import ImageColor

from artifact_design.drawings import Drawing, Layer, arrange
from artifact_design.standard import Sign, Standard
from patch3d.core.files import read_text, write_bytes, write_text
from patch3d.core.images import to_bytes
from patch3d.core.report import Table, write_csv
from patch3d.core.settings import hint

FORMAT_VERSION = 1
MAX_SIGNS = 500
_BUILT_IN = Path(__file__).parent / "standards"
_FILE, _BLANKS = "standard.toml", ("round", "triangle")
_SIGN_KEYS = {"name": str, "blank": str, "pictogram": str, "color": str | list, "gtsrb_class": int}


def load_standard(source: str | Path = "gtsrb7") -> Standard:
    """Loads a built-in standard by name, a TOML file, or a folder that holds `standard.toml`."""
    built_in = {file.parent.name: file for file in _BUILT_IN.glob(f"*/{_FILE}")}
    file = Path(source).expanduser()
    file = file / _FILE if file.is_dir() else file
    if not file.is_file():
        if source not in built_in:
            raise ValueError(
                f"there is no standard {str(file)!r}; "
                f"give a TOML file or one of {', '.join(built_in)}"
            )
        file = built_in[str(source)]
    text = read_text(file)
    try:
        return _parse(tomllib.loads(text), file.resolve())
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def save_standard(folder: str | Path, standard: Standard) -> Path:
    """Writes `standard.toml` and its drawings into `folder`, and returns that file.

    For people, it adds `colors.csv` and each whole sign as an SVG under `artwork/`.
    """
    folder, entries, table = Path(folder).expanduser(), [], []
    (folder / "artwork").mkdir(parents=True, exist_ok=True)
    colors = np.asarray(standard.colors)
    for index, (sign, color) in enumerate(zip(standard.signs, colors, strict=True)):
        ink = [float(str(channel)) for channel in color] if standard.solid[index] else None
        entry = {
            "name": sign.name,
            "blank": _write(sign.blank, folder),
            "pictogram": _write(sign.pictogram, folder),
            "color": ink,
            "gtsrb_class": sign.gtsrb_class,
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
        name = f"artwork/{index}_{re.sub(r'[^A-Za-z0-9]+', '_', sign.name)[:60]}.svg"
        whole = arrange(name, [Layer(sign.blank), Layer(sign.pictogram, color=ink)])
        write_bytes(folder / name, whole.data)
        cells = (
            ["#" + to_bytes(color).tobytes().hex(), *to_bytes(color)]
            if ink
            else ["as drawn", "", "", ""]
        )
        table.append([index, sign.name, *cells, name])
    write_csv(
        folder / "colors.csv",
        Table(["class", "name", "color", "red", "green", "blue", "artwork"], table),
    )
    document = {"format_version": FORMAT_VERSION, "name": standard.name, "signs": entries}
    write_text(folder / _FILE, tomli_w.dumps(document))
    return folder / _FILE


def _write(drawing: Drawing, folder: Path) -> str:
    """Writes under the drawing's own name, or a longer one if another drawing has that."""
    target = folder / drawing.name
    while target.exists() and target.read_bytes() != drawing.data:
        target = target.with_stem(target.stem + "_")
    write_bytes(target, drawing.data)
    return target.name


def _check_table(table: Any, kinds: dict[str, Any], required: set[str], where: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} is {table!r}; write it as a [[signs]] table")
    for key, value in table.items():
        if key not in kinds:
            raise ValueError(f"{where} has the unknown key {key!r}; {hint(key, kinds)}")
        if value == "":
            raise ValueError(f"{where} has an empty {key!r}")
        if not isinstance(value, kinds[key]):
            kind = getattr(kinds[key], "__name__", kinds[key])
            raise ValueError(f"{where} has {key} = {value!r}; give a value of type {kind}")
    if missing := required - table.keys():
        raise ValueError(f"{where} has no {min(missing)!r}")


def _parse(document: dict[str, Any], file: Path) -> Standard:
    if str(document.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise ValueError(
            f"format_version is {document['format_version']!r}; this release reads {FORMAT_VERSION}"
        )
    _check_table(
        document, {"format_version": int, "name": str, "signs": list}, {"signs"}, "the file"
    )
    entries = document["signs"]
    if not 2 <= len(entries) <= MAX_SIGNS:
        raise ValueError(f"it lists {len(entries)} signs; give from 2 to {MAX_SIGNS}")
    signs, read = [], functools.cache(Drawing.read)
    for number, entry in enumerate(entries, start=1):
        _check_table(entry, _SIGN_KEYS, {"name", "blank", "pictogram"}, f"sign {number}")
        blank, pictogram = (_inside(file.parent, entry[key]) for key in ("blank", "pictogram"))
        signs.append(Sign(entry["name"], read(blank), read(pictogram), entry.get("gtsrb_class")))
        if read(pictogram).pixels[..., 3].min() > 0.99:
            raise ValueError(f"{pictogram} would hide its blank; give it a transparent background")
    for key in ("name", "gtsrb_class"):
        values = [entry[key] for entry in entries if key in entry]
        if repeated := {value for value in values if values.count(value) > 1}:
            raise ValueError(f"two signs have {key} = {min(repeated)!r}; give each its own")
    colors = [_color(entry["color"]) if "color" in entry else None for entry in entries]
    return Standard.from_signs(document.get("name", file.stem), signs, colors)


def _inside(folder: Path, name: str) -> Path:
    """A standard from someone else must not copy the user's other files into a run."""
    if name in _BLANKS:
        return _BUILT_IN / f"gtsrb7/blanks/{name}.svg"
    file = (folder / name.replace("\\", "/")).resolve()
    if not file.is_relative_to(folder):
        raise ValueError(f"the drawing {name!r} lies outside the standard's folder; move it inside")
    return file


def _color(value: str | list[Any]) -> list[float]:
    if isinstance(value, str):
        return [channel / 255 for channel in ImageColor.getrgb(value.strip())[:3]]
    if len(value) != 3 or not all(isinstance(c, int | float) and 0 <= c <= 1 for c in value):
        raise ValueError(
            f'color is {value}; give three numbers in [0, 1], or text such as "#0044cc"'
        )
    return value
