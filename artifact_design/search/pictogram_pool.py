"""Alternative pictograms for each class: from icons, fonts or a folder, fitted onto the blanks."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from artifact_design.signs.drawings import Drawing, Layer, arrange, ink_box
from artifact_design.signs.lettering import FONT_SUFFIXES, built_in_font, lettering
from artifact_design.signs.standard import Sign, Standard
from artifact_design.signs.standard_file import BUILT_IN
from patch3d.core.errors import InputError
from patch3d.core.names import find_class

MAX_ALTERNATIVES = 100  # For each class.
_ICONS = BUILT_IN / "gtsrb7/icons"
_GAP = 0.12  # Between icons that stand side by side, as a share of their height.
_GROWTH = 1.15  # An icon's longer side may exceed the original's by this factor.
_FONTS = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "STIXGeneralBol", "cmss10", "cmtt10")

Pool = dict[int, list[Drawing]]
"""By class index: drawings on the sign's canvas."""


def load_pool(standard: Standard, source: str | Path = "icons") -> Pool:
    """Alternatives, each scaled to fit where the original symbol lies.

    Args:
        source: `icons` has five for each class of `gtsrb7`. `fonts`, or a folder of font files,
            writes each class's name. Or a folder holds one for each class, with its name or
            index, and with SVG or PNG drawings on a transparent ground.
    """
    folder = Path(source).expanduser()
    fonts = [f for f in sorted(folder.glob("[!.]*")) if f.suffix.lower() in FONT_SUFFIXES]
    fonts = list(map(built_in_font, _FONTS)) if source == "fonts" else fonts
    if 0 < len(fonts) <= MAX_ALTERNATIVES:
        return {
            index: [_fitted(sign, [lettering(sign.name, font)], 1) for font in fonts]
            for index, sign in enumerate(standard.signs)
        }
    found = _built_in(standard) if source == "icons" else _in_folder(standard, folder)
    return {
        index: [
            _fitted(standard.signs[index], list(map(Drawing.read, files)), _GROWTH)
            for files in choices
        ]
        for index, choices in sorted(found.items())
    }


def _built_in(standard: Standard) -> dict[int, list[list[Path]]]:
    icons = tomllib.loads((_ICONS / "icons.toml").read_text("utf-8"))
    found = {
        index: [[_ICONS / f"{icon}.svg" for icon in one.split("+")] for one in icons[name]]
        for index, name in enumerate(standard.class_names)
        if name in icons
    }
    if not found:
        raise InputError(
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
                raise InputError(f"folder {file.parent} does not name a class: {error}") from None
    if not found or max(map(len, found.values())) > MAX_ALTERNATIVES:
        raise InputError(
            f"{folder} must hold a folder for each class to search, named as the class, "
            f"with 1 to {MAX_ALTERNATIVES} SVG or PNG drawings; or else so many font files"
        )
    return found


def _fitted(sign: Sign, icons: Sequence[Drawing], growth: float) -> Drawing:
    """The icons in a row, as large as fits on the plain field under the original pictogram."""
    name, row, width = "+".join(Path(icon.name).stem for icon in icons) + ".svg", [], -_GAP
    for icon in icons:
        if icon.pixels[..., 3].min() > 0.99:
            raise InputError(f"{icon.name} would hide its blank; give it a transparent background")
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

    if not sign.symbols:
        raise InputError(f"{sign.name!r} has no symbol to replace; leave out its alternatives")
    blank = sign.bare.painted()
    original = np.max([region.drawing.pixels[..., 3] for region in sign.symbols], 0)
    ground = np.median(blank[original >= original.max() / 2], 0)
    forbidden, size = np.abs(blank - ground).max(-1) > 0.1, len(blank)
    left, top, right, bottom = ink_box(original)
    unit = 1 / max(width, 1)
    ink = Image.fromarray(placed(unit, 0, 0).pixels[..., 3]).crop(
        (0, 0, round(size * unit * width), round(size * unit))
    )
    longest = min(growth * max(right - left, bottom - top), 1)
    for height in longest * unit * 0.96 ** np.arange(60):
        # Tried a little larger than it will be, to leave a margin.
        shape = np.ceil(np.array([width, 1]) * height * size).astype(int) + 6
        rows, cols = np.nonzero(np.asarray(ink.resize(tuple(shape), Image.Resampling.BOX)) > 0.05)
        x, y = np.round(np.array([left + right, top + bottom]) * size / 2 - shape / 2).astype(int)
        for shift in sorted(range(-size // 8, size // 8), key=abs):
            at = (rows + y + shift).clip(0, size - 1), (cols + x).clip(0, size - 1)
            if not forbidden[at].any():
                return placed(height, (x + 3) / size, (y + shift + 3) / size)
    raise InputError(f"{name} does not fit on the blank of {sign.name!r}, which has no plain field")
