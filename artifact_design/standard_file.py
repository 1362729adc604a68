"""Reading and writing a standard as a TOML file beside its drawings."""

import difflib
import functools
import shutil
import tomllib
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import tomli_w
from PIL import ImageColor

from artifact_design.drawings import read_drawing
from artifact_design.standard import Sign, Standard
from patch3d.core.files import read_text, write_text

FORMAT_VERSION = 1
MAX_SIGNS = 500
_BUILT_IN = Path(__file__).parent / "standards"
_FILE = "standard.toml"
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
    """Writes `standard.toml` and copies of the drawings into `folder`; returns the file."""
    folder, entries = Path(folder), []
    folder.mkdir(parents=True, exist_ok=True)
    copies: dict[Path, str] = {}
    for sign, color, solid in zip(standard.signs, standard.colors, standard.solid, strict=True):
        for drawing in {sign.blank: None, sign.pictogram: None}.keys() - copies.keys():
            inside = drawing.parent == folder.resolve()
            copies[drawing] = drawing.name if inside else _copy(drawing, folder)
        entry = {
            "name": sign.name,
            "blank": copies[sign.blank],
            "pictogram": copies[sign.pictogram],
            "color": [float(str(channel)) for channel in np.asarray(color)] if solid else None,
            "gtsrb_class": sign.gtsrb_class,
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    document = {"format_version": FORMAT_VERSION, "name": standard.name, "signs": entries}
    write_text(folder / _FILE, tomli_w.dumps(document))
    return folder / _FILE


def _copy(drawing: Path, folder: Path) -> str:
    """Copies under the drawing's own name, or a longer one if another drawing has that."""
    target = folder / drawing.name
    while target.exists() and target.read_bytes() != drawing.read_bytes():
        target = target.with_stem(target.stem + "_")
    shutil.copyfile(drawing, target)
    return target.name


def _check_table(table: Any, kinds: dict[str, Any], required: set[str], where: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} is {table!r}; write it as a [[signs]] table")
    for key, value in table.items():
        if key not in kinds:
            close = difflib.get_close_matches(key.lower(), kinds, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(kinds)}"
            raise ValueError(f"{where} has the unknown key {key!r}; {hint}")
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
    signs, read = [], functools.cache(read_drawing)
    for number, entry in enumerate(entries, start=1):
        _check_table(entry, _SIGN_KEYS, {"name", "blank", "pictogram"}, f"sign {number}")
        blank, pictogram = (_inside(file.parent, entry[key]) for key in ("blank", "pictogram"))
        signs.append(Sign(entry["name"], blank, pictogram, entry.get("gtsrb_class")))
        if read(pictogram)[..., 3].min() > 0.99:
            raise ValueError(f"{pictogram} would hide its blank; give it a transparent background")
    for key in ("name", "gtsrb_class"):
        values = [entry[key] for entry in entries if key in entry]
        if repeated := {value for value in values if values.count(value) > 1}:
            raise ValueError(f"two signs have {key} = {min(repeated)!r}; give each its own")
    pictograms = np.stack([read(sign.pictogram) for sign in signs])
    ink = pictograms.sum((1, 2), dtype=float)
    colors = [
        _color(entry["color"]) if "color" in entry else total[:3] / total[3]
        for entry, total in zip(entries, ink, strict=True)
    ]
    return Standard(
        jnp.asarray(np.stack([read(sign.blank) for sign in signs])),
        jnp.asarray(pictograms),
        jnp.asarray(np.array(colors, np.float32)),
        jnp.asarray(np.array(["color" in entry for entry in entries])),
        document.get("name", file.stem),
        tuple(signs),
    )


def _inside(folder: Path, name: str) -> Path:
    """A standard from someone else must not copy the user's other files into a run."""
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
