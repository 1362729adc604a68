"""Taking SVGs of whole signs apart into a blank and regions of one colour each.

The *ground* is the colour that covers most of a sign's middle. Other colours within the
ground's outline are *symbols*, and those outside it are *borders*.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int
from PIL import Image, ImageDraw
from scipy import ndimage, spatial
from skimage import measure

from artifact_design.drawings import Drawing, from_path
from artifact_design.standard import SYMBOL, Region, Sign, as_color
from patch3d.core.errors import InputError

MAX_COLORS = 12
_SIZE = 768  # The side at which a sign is traced.
_LEAST = 200  # Pixels of a colour, below which it is taken for an edge or a speck.
_ALIKE = 12  # Colours whose 8-bit channels differ by no more are one.
_MIDDLE = 0.3  # The middle begins this share of the way in from the outline.
_GTSRB_CLASSES = 43

Mask = Bool[np.ndarray, "r r"]


def signs_from_files(files: Sequence[Path]) -> list[Sign]:
    """One sign for each file, in the order of the numbers in their names; symbols are free.

    Signs of one outline share a blank. If all names begin with different numbers
    below 43, those are taken for GTSRB's classes.
    """
    files = sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.stem.casefold()))
    starts = [re.match(r"\d+", file.stem) for file in files]
    numbers = [int(start[0]) for start in starts if start]
    numbered = len(set(numbers)) == len(files) and max(numbers) < _GTSRB_CLASSES
    signs, blanks = [], list[tuple[Mask, Drawing]]()
    for index, file in enumerate(files):
        drawing = Drawing.read(file)
        try:
            labels, colors = _flat_colors(np.asarray(drawing.image(_SIZE)))
        except ValueError as error:
            raise InputError(f"cannot take {file} apart: {error}") from None
        outline = labels >= 0
        blank = next((b for o, b in blanks if (o ^ outline).sum() < 0.015 * outline.sum()), None)
        if blank is None:
            # A little smaller, so that it shows nowhere from under the regions.
            blank = _traced(f"{file.stem}.svg", ndimage.binary_erosion(outline, None, 4), "#fff")
            blanks.append((outline, blank))
        regions = tuple(
            Region(
                name,
                _traced(f"{file.stem} {name}.svg", mask),
                as_color(colors[label] / 255),
                name.startswith(SYMBOL),
            )
            for name, label, mask in _layers(labels)
        )
        signs.append(Sign(file.stem, blank, regions, numbers[index] if numbered else None))
    return signs


def _flat_colors(pixels: np.ndarray) -> tuple[Int[np.ndarray, "r r"], Int[np.ndarray, "c 3"]]:
    """Each pixel's colour's index, or -1 outside; blended edges go to the nearest flat pixel."""
    inside, codes = pixels[..., 3] > 127, np.ascontiguousarray(pixels).view("<u4")[..., 0]
    flat = inside & (pixels[..., 3] == 255)
    for shift in [(0, 1), (1, 0), (1, 1)]:
        flat &= codes == np.roll(codes, shift, (0, 1))
    for axis in (0, 1):  # Every pixel of a flat block of four.
        flat |= np.roll(flat, -1, axis)
    found, counts = np.unique(codes[flat], return_counts=True)
    labels, colors = np.full(inside.shape, -1), list[np.ndarray]()
    for code in found[np.argsort(-counts)][: (counts >= _LEAST).sum()]:
        color = np.array([code], "<u4").view(np.uint8)[:3].astype(int)
        alike = [i for i, other in enumerate(colors) if np.abs(other - color).max() <= _ALIKE]
        labels[flat & (codes == code)] = alike[0] if alike else len(colors)
        colors += [] if alike else [color]
    if len(colors) > MAX_COLORS or (labels >= 0).sum() <= 0.8 * inside.sum():
        raise InputError(
            f"it has shading, or more than {MAX_COLORS} colours; draw it in flat, opaque ones"
        )
    nearest = ndimage.distance_transform_edt(labels < 0, None, False, True)
    return np.where(inside, labels[tuple(nearest)], -1), np.array(colors)


def _layers(labels: Int[np.ndarray, "r r"]) -> Iterator[tuple[str, int, Mask]]:
    """From the bottom up. A border and the ground reach under what follows, so no seam shows."""
    depth = ndimage.distance_transform_edt(np.pad(labels >= 0, 1))[1:-1, 1:-1]
    middle = depth > _MIDDLE * depth.max()
    color = int(np.bincount(labels[middle]).argmax())
    parts, _ = ndimage.label(labels == color)
    ground = np.isin(parts, parts[middle & (labels == color)])
    points = np.argwhere(ground & ~ndimage.binary_erosion(ground))[:, ::-1]
    hull = Image.new("1", labels.shape)
    ImageDraw.Draw(hull).polygon(points[spatial.ConvexHull(points).vertices].ravel().tolist(), 1)
    field = ndimage.binary_erosion(np.asarray(hull) & (depth >= depth[ground].min()), iterations=3)
    # Where the outline bends inwards, bits of the border reach into the hull, but not far.
    pieces, _ = ndimage.label(field & ~ground)
    rim = field & ~ndimage.binary_erosion(field)
    field &= ~np.isin(pieces, np.setdiff1d(pieces[rim], [0, *np.unique(pieces[middle])]))

    def present(where: Mask) -> dict[int, Mask]:
        masks = {label: where & (labels == label) for label in range(labels.max() + 1)}
        return {label: mask for label, mask in masks.items() if mask.sum() >= _LEAST}

    def named(kind: str, masks: dict[int, Mask]) -> list[str]:
        return [kind] if len(masks) == 1 else [f"{kind} {i + 1}" for i in range(len(masks))]

    borders, rest = present(~field & ~ground), labels >= 0
    outermost = sorted(borders, key=lambda label: depth[borders[label]].mean())
    for name, label in zip(named("border", borders), outermost, strict=True):
        yield name, label, rest
        rest = rest & ~borders[label]
    yield "ground", color, rest
    symbols = present(field & (labels != color))
    largest = sorted(symbols, key=lambda label: -symbols[label].sum())
    for name, label in zip(named(SYMBOL, symbols), largest, strict=True):
        yield name, label, symbols[label]


def _traced(name: str, mask: Mask, fill: str = "#000") -> Drawing:
    smooth = np.pad(ndimage.gaussian_filter(mask.astype(np.float32), 0.8), 1)
    loops = (measure.approximate_polygon(loop, 0.35) for loop in measure.find_contours(smooth, 0.5))
    path = "".join(
        "M" + " ".join(f"{x - 0.5:.1f},{y - 0.5:.1f}" for y, x in loop) + "Z" for loop in loops
    )
    return from_path(name, path, _SIZE, fill, "evenodd")
