"""Alternative pictograms for each class: from an icon set or a folder, fitted onto the blanks."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from artifact_design.drawings import Drawing, Layer, arrange, ink_box
from artifact_design.standard import Sign, Standard
from patch3d.core.classifier import find_class

MAX_ALTERNATIVES = 100  # For each class.
_GAP = 0.12  # Between icons that stand side by side, as a share of their height.
_GROWTH = 1.15  # An alternative's longer side may exceed the original's by this factor.

# Font Awesome Free's solid icons (CC BY 4.0). A plus sets two side by side.
_ICONS = {
    "no passing": "car+car car-rear+car-rear car-side+car-side car-rear+arrow-up car-rear+xmark",
    "no passing trucks": "truck-front+car truck-front+car-rear truck+car-side truck-moving+car "
    "truck-front+arrow-up",
    "no trucks": "truck truck-moving truck-front truck-field truck-fast",
    "slippery road": "car-burst snowflake car-rear+water person-falling icicles",
    "road work": "person-digging helmet-safety road-barrier trowel-bricks screwdriver-wrench",
    "children": "children child-reaching child-dress+child-reaching person-running school",
    "cyclists": "bicycle person-biking person-walking+bicycle bicycle+bicycle bicycle+arrow-right",
}

Pool = dict[int, list[Drawing]]
"""By class index: drawings on the sign's canvas."""


def load_pool(standard: Standard, source: str | Path = "icons") -> Pool:
    """The built-in `icons`, five for each class of `gtsrb7`; or a folder with one for each class.

    A class's folder has its name or index, and holds SVG or PNG drawings on a transparent
    ground. Each is scaled to fit where the original pictogram lies.
    """
    found = (
        _built_in(standard)
        if source == "icons"
        else _in_folder(standard, Path(source).expanduser())
    )
    return {
        index: [_fitted(standard.signs[index], list(map(Drawing.read, files))) for files in choices]
        for index, choices in sorted(found.items())
    }


def _built_in(standard: Standard) -> dict[int, list[list[Path]]]:
    package = importlib.util.find_spec("fontawesomefree")
    if package is None or not package.submodule_search_locations:
        raise ValueError(
            "fontawesomefree is not installed; install it, or give a folder of pictograms"
        )
    folder = Path(package.submodule_search_locations[0], "static/fontawesomefree/svgs/solid")
    found = {
        index: [[folder / f"{icon}.svg" for icon in one.split("+")] for one in _ICONS[name].split()]
        for index, name in enumerate(standard.class_names)
        if name in _ICONS
    }
    if not found:
        raise ValueError(
            f"the built-in icons suit no class of {standard.name}; give a folder of them"
        )
    return found


def _in_folder(standard: Standard, folder: Path) -> dict[int, list[list[Path]]]:
    found: dict[int, list[list[Path]]] = {}
    for file in sorted(folder.glob("*/*")):
        hidden = file.name.startswith(".") or file.parent.name.startswith((".", "__MACOSX"))
        if file.suffix.lower() in (".svg", ".png") and not hidden:
            try:
                found.setdefault(find_class(standard.class_names, file.parent.name), []).append(
                    [file]
                )
            except ValueError as error:
                raise ValueError(f"folder {file.parent} does not name a class: {error}") from None
    if not found or max(map(len, found.values())) > MAX_ALTERNATIVES:
        raise ValueError(
            f"{folder} must hold a folder for each class to search, named as the class, "
            f"with 1 to {MAX_ALTERNATIVES} SVG or PNG drawings"
        )
    return found


def _fitted(sign: Sign, icons: Sequence[Drawing]) -> Drawing:
    """The icons in a row, as large as fits on the plain field under the original pictogram."""
    name, row, width = "+".join(Path(icon.name).stem for icon in icons) + ".svg", [], -_GAP
    for icon in icons:
        if icon.pixels[..., 3].min() > 0.99:
            raise ValueError(f"{icon.name} would hide its blank; give it a transparent background")
        left, top, right, bottom = ink_box(icon.pixels[..., 3])
        side = 1 / (bottom - top)  # Of its canvas, when its ink is one unit high.
        row.append((icon, width + _GAP - left * side, -top * side, side))
        width += _GAP + (right - left) * side

    def placed(height: float, x: float, y: float) -> Drawing:
        layers = [
            Layer(icon, x + height * dx, y + height * dy, height * side)
            for icon, dx, dy, side in row
        ]
        return arrange(name, layers)

    blank, original = sign.blank.pixels, sign.pictogram.pixels[..., 3]
    ground = np.median(blank[original >= original.max() / 2], 0)
    forbidden, size = np.abs(blank - ground).max(-1) > 0.1, len(blank)
    left, top, right, bottom = ink_box(original)
    unit = 1 / max(width, 1)
    ink = Image.fromarray(placed(unit, 0, 0).pixels[..., 3]).crop(
        (0, 0, round(size * unit * width), round(size * unit))
    )
    longest = min(_GROWTH * max(right - left, bottom - top), 1)
    for height in longest * unit * 0.96 ** np.arange(60):
        # Tried a little larger than it will be, to leave a margin.
        shape = np.ceil(np.array([width, 1]) * height * size).astype(int) + 6
        rows, cols = np.nonzero(np.asarray(ink.resize(tuple(shape), Image.Resampling.BOX)) > 0.05)
        x, y = np.round(np.array([left + right, top + bottom]) * size / 2 - shape / 2).astype(int)
        for shift in sorted(range(-size // 8, size // 8), key=abs):
            at = (rows + y + shift).clip(0, size - 1), (cols + x).clip(0, size - 1)
            if not forbidden[at].any():
                return placed(height, (x + 3) / size, (y + shift + 3) / size)
    raise ValueError(f"{name} does not fit on the blank of {sign.name!r}, which has no plain field")
