"""Scaling icons to fit on a sign, in place of its symbol."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from artifact_design.signs.drawings import Drawing, Layer, arrange, ink_box
from artifact_design.signs.standard import Sign
from patch3d.core.errors import InputError

_GAP = 0.12  # Between icons that stand side by side, as a share of their height.
_MARGIN = 3  # Pixels of the canvas that stay free on each side of the icons.
_SHRINKING = 0.96  # From one size that is tried to the next.
_SIZES = 60
_OFF_FIELD = 0.1  # A pixel that differs from the field's colour by more is not part of the field.
_INKED = 0.05  # A pixel with more opacity counts as part of an icon.


class _Row(NamedTuple):
    """Icons side by side, whose ink is one unit high and `width` units wide, and begins at 0."""

    name: str
    layers: list[Layer]
    width: float

    def placed(self, height: float, x: float, y: float) -> Drawing:
        """The row at this height, with its top left at (x, y), all as shares of the canvas."""
        moved = [
            Layer(layer.drawing, x + height * layer.x, y + height * layer.y, height * layer.side)
            for layer in self.layers
        ]
        return arrange(self.name, moved)


def fit_onto(sign: Sign, icons: Sequence[Drawing], growth: float) -> Drawing:
    """The icons in a row, as large as fits on the plain field under the sign's symbol.

    The row is centred on the symbol, and may move up or down. Its longer side is at most `growth`
    times the symbol's.
    """
    row = _in_a_row(icons)
    if not sign.symbols:
        raise InputError(f"{sign.name!r} has no symbol to replace; leave out its alternatives")
    symbol = np.max([region.drawing.pixels[..., 3] for region in sign.symbols], 0)
    off_field = _off_field(sign, symbol)
    size = len(off_field)
    left, top, right, bottom = ink_box(symbol)
    centre = np.array([left + right, top + bottom]) * size / 2

    full_height = 1 / max(row.width, 1)  # At which the row just fits the canvas.
    ink_size = (round(size * full_height * row.width), round(size * full_height))
    ink = Image.fromarray(row.placed(full_height, 0.0, 0.0).pixels[..., 3]).crop((0, 0, *ink_size))
    longest_side = min(growth * max(right - left, bottom - top), 1)
    for height in longest_side * full_height * _SHRINKING ** np.arange(_SIZES):
        # The ink is tried a little larger than it will be, which leaves the margin.
        tried_size = np.ceil(np.array([row.width, 1]) * height * size).astype(int) + 2 * _MARGIN
        tried = np.asarray(ink.resize(tuple(tried_size), Image.Resampling.BOX))
        ink_rows, ink_columns = np.nonzero(tried > _INKED)
        x, y = np.round(centre - tried_size / 2).astype(int)
        columns = (ink_columns + x).clip(0, size - 1)
        for shift in sorted(range(-size // 8, size // 8), key=abs):
            rows = (ink_rows + y + shift).clip(0, size - 1)
            if not off_field[rows, columns].any():
                return row.placed(height, (x + _MARGIN) / size, (y + shift + _MARGIN) / size)
    raise InputError(
        f"{row.name} does not fit on the blank of {sign.name!r}, which has no plain field"
    )


def _in_a_row(icons: Sequence[Drawing]) -> _Row:
    layers = []
    width = -_GAP
    for icon in icons:
        alpha = icon.pixels[..., 3]
        if alpha.min() > 0.99:
            raise InputError(f"{icon.name} would hide its blank; give it a transparent background")
        left, top, right, bottom = ink_box(alpha)
        side = 1 / (bottom - top)  # Of the icon's canvas, when its ink is one unit high.
        layers.append(Layer(icon, width + _GAP - left * side, -top * side, side))
        width += _GAP + (right - left) * side
    name = "+".join(PurePath(icon.name).stem for icon in icons) + ".svg"
    return _Row(name, layers, width)


def _off_field(sign: Sign, symbol: Float[np.ndarray, "r r"]) -> Bool[np.ndarray, "r r"]:
    """Where the sign, without its symbols, differs from the colour that lies under `symbol`."""
    bare = sign.bare.painted()
    field_color = np.median(bare[symbol >= symbol.max() / 2], 0)
    return np.abs(bare - field_color).max(-1) > _OFF_FIELD
