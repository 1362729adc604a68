"""Taking SVGs of whole signs apart into a blank and regions of one colour each.

The *ground* is the colour that covers most of a sign's middle. Other colours within the
ground's outline are *symbols*, and those outside it are *borders*.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from skimage import measure

from artifact_design.signs.drawings import Drawing, from_path
from artifact_design.signs.sign_page import (
    Mask,
    check_no_backdrop,
    check_not_hollow,
    convex_hull,
    depth_within,
    filling_pages,
)
from artifact_design.signs.standard import SYMBOL, Region, Sign, as_color
from patch3d.core.errors import InputError

MAX_COLORS = 12
_SIZE = 768  # The side at which a sign is traced.
_LEAST = 200  # Pixels of a colour, below which it is taken for an edge or a speck.
_ALIKE = 12  # Colours whose 8-bit channels differ by no more are one.
_MIDDLE = 0.3  # The middle begins this share of the way in from the outline.
_NOTICEABLE = 32  # A difference in an 8-bit channel.
_MOST_LOST = 1000  # Pixels of hairlines and specks: about four of a 48 x 48 image's.
_SAME_OUTLINE = 0.015  # Outlines that differ on less than this share of their area are one.
_GTSRB_CLASSES = 43

_log = logging.getLogger(__name__)


def signs_from_files(files: Sequence[Path]) -> list[Sign]:
    """One sign for each file, in the order of the numbers in their names; symbols are free.

    Signs of one outline share a blank. If all names begin with different numbers
    below 43, those are taken for GTSRB's classes.
    """
    files = sorted(files, key=_with_padded_numbers)
    starts = [re.match(r"\d+", file.stem) for file in files]
    numbers = [int(start[0]) for start in starts if start]
    numbered = len(set(numbers)) == len(files) and max(numbers) < _GTSRB_CLASSES
    signs = []
    blanks: list[tuple[Mask, Drawing]] = []
    drawings = filling_pages(list(map(Drawing.read, files)))
    for index, (file, drawing) in enumerate(zip(files, drawings, strict=True)):
        pixels = np.asarray(drawing.image(_SIZE))
        try:
            check_no_backdrop(pixels)
            labels, colors = _flat_colors(pixels)
            check_not_hollow(labels >= 0)
            layers = list(_layers(labels))
            _check_nothing_lost(file, pixels, _painted(layers, colors))
        except InputError as error:
            raise InputError(f"cannot take {file} apart: {error}") from None
        outline = labels >= 0
        blank = _matching_blank(outline, blanks)
        if blank is None:
            # A little smaller, so that it shows nowhere from under the regions.
            shrunken = ndimage.binary_erosion(outline, iterations=4)
            blank = _traced(f"{file.stem}.svg", shrunken, fill="#fff")
            blanks.append((outline, blank))
        regions = tuple(
            Region(
                name,
                _traced(f"{file.stem} {name}.svg", mask),
                as_color(colors[label] / 255),
                name.startswith(SYMBOL),
            )
            for name, label, mask in layers
        )
        signs.append(Sign(file.stem, blank, regions, numbers[index] if numbered else None))
    return signs


def _with_padded_numbers(file: Path) -> str:
    """A key that sorts `2_stop` before `10_yield`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), file.stem.casefold())


def _matching_blank(outline: Mask, blanks: Sequence[tuple[Mask, Drawing]]) -> Drawing | None:
    for known_outline, blank in blanks:
        if (known_outline ^ outline).sum() < _SAME_OUTLINE * outline.sum():
            return blank
    return None


def _flat_colors(pixels: np.ndarray) -> tuple[Int[np.ndarray, "r r"], Int[np.ndarray, "c 3"]]:
    """Each pixel's colour's index, or -1 outside; blended edges go to the nearest flat pixel."""
    inside = pixels[..., 3] > 127
    codes = np.ascontiguousarray(pixels).view("<u4")[..., 0]
    flat = inside & (pixels[..., 3] == 255)
    for shift in [(0, 1), (1, 0), (1, 1)]:
        flat &= codes == np.roll(codes, shift, (0, 1))
    for axis in (0, 1):  # Every pixel of a flat block of four.
        flat |= np.roll(flat, -1, axis)
    flat_codes, counts = np.unique(codes[flat], return_counts=True)
    labels = np.full(inside.shape, -1)
    colors: list[np.ndarray] = []
    for code in flat_codes[np.argsort(-counts)][: (counts >= _LEAST).sum()]:
        color = np.array([code], "<u4").view(np.uint8)[:3].astype(int)
        alike = [i for i, other in enumerate(colors) if np.abs(other - color).max() <= _ALIKE]
        labels[flat & (codes == code)] = alike[0] if alike else len(colors)
        if not alike:
            colors.append(color)
    if len(colors) > MAX_COLORS or (labels >= 0).sum() <= 0.8 * inside.sum():
        raise InputError(
            f"it has shading, or more than {MAX_COLORS} colours; draw it in flat, opaque ones"
        )
    nearest = ndimage.distance_transform_edt(
        labels < 0, return_distances=False, return_indices=True
    )
    return np.where(inside, labels[tuple(nearest)], -1), np.array(colors)


def _layers(labels: Int[np.ndarray, "r r"]) -> Iterator[tuple[str, int, Mask]]:
    """From the bottom up. A border and the ground reach under what follows, so no seam shows."""
    depth = depth_within(labels >= 0)
    middle = depth > _MIDDLE * depth.max()
    color = int(np.bincount(labels[middle]).argmax())
    parts, _ = ndimage.label(labels == color)
    ground = np.isin(parts, parts[middle & (labels == color)])
    field = ndimage.binary_erosion(
        convex_hull(ground) & (depth >= depth[ground].min()), iterations=3
    )
    # Where the outline bends inwards, bits of the border reach into the hull, but not far.
    pieces, _ = ndimage.label(field & ~ground)
    rim = field & ~ndimage.binary_erosion(field)
    field &= ~np.isin(pieces, np.setdiff1d(pieces[rim], [0, *np.unique(pieces[middle])]))

    def present(where: Mask) -> dict[int, Mask]:
        masks = {label: where & (labels == label) for label in range(labels.max() + 1)}
        return {label: mask for label, mask in masks.items() if mask.sum() >= _LEAST}

    def named(kind: str, masks: dict[int, Mask]) -> list[str]:
        return [kind] if len(masks) == 1 else [f"{kind} {i + 1}" for i in range(len(masks))]

    borders = present(~field & ~ground)
    rest = labels >= 0
    outermost = sorted(borders, key=lambda label: depth[borders[label]].mean())
    for name, label in zip(named("border", borders), outermost, strict=True):
        yield name, label, rest
        rest = rest & ~borders[label]
    yield "ground", color, rest
    symbols = present(field & (labels != color))
    largest = sorted(symbols, key=lambda label: -symbols[label].sum())
    for name, label in zip(named(SYMBOL, symbols), largest, strict=True):
        yield name, label, symbols[label]


def _check_nothing_lost(file: Path, drawn: np.ndarray, traced: np.ndarray) -> None:
    """Compares a sign's 8-bit RGBA pixels with those of its regions, apart from blended edges."""
    drawn = np.asarray(Image.fromarray(drawn).convert("RGBa"), np.int16)

    def around(image: np.ndarray, places: Mask) -> Int[np.ndarray, "places 4 25"]:
        padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
        return sliding_window_view(padded, (5, 5), (0, 1))[places].reshape(-1, 4, 25)

    wrong = (np.abs(drawn - traced) > _ALIKE).any(-1)
    wrong_area = ndimage.minimum_filter(wrong, 5).sum()
    # A gentle gradient is traced as bands, whose edges lie where the drawing has none.
    edges = (traced != np.roll(traced, (1, 1), (0, 1))).any(-1)
    false_edges = (np.ptp(around(drawn, edges), axis=-1).max(-1) < _ALIKE).sum()
    if wrong_area > _LEAST / 2 or false_edges > _LEAST:
        raise InputError("part of it is shaded or translucent; draw it in flat, opaque colours")

    # An edge's pixel lies between the colours around it. A hairline on the outline does not count.
    nearby = around(traced, wrong)
    excess = np.maximum(nearby.min(-1) - drawn[wrong], drawn[wrong] - nearby.max(-1)).max(-1)
    on_outline = nearby[:, 3].min(-1) < nearby[:, 3].max(-1)
    lost = int(((excess > _NOTICEABLE) & ~on_outline).sum())
    if lost > _MOST_LOST:
        raise InputError("its lines are too thin to trace; widen them to 1/250 of the sign")
    if lost > _LEAST / 4:
        _log.warning(
            "%s has hairlines or specks, on %.2f%% of its page, that are too fine to trace and "
            "are left out; widen them to keep them.",
            file,
            100 * lost / wrong.size,
        )


def _painted(layers: Sequence[tuple[str, int, Mask]], colors: Int[np.ndarray, "c 3"]) -> np.ndarray:
    labels = np.full((_SIZE, _SIZE), -1)
    for _, label, mask in layers:
        labels[mask] = label
    return np.array([*([*color, 255] for color in colors), [0] * 4], np.int16)[labels]


def _traced(name: str, mask: Mask, fill: str = "#000") -> Drawing:
    smooth = np.pad(ndimage.gaussian_filter(mask.astype(np.float32), 0.8), 1)
    loops = (measure.approximate_polygon(loop, 0.35) for loop in measure.find_contours(smooth, 0.5))
    path = "".join(
        "M" + " ".join(f"{x - 0.5:.1f},{y - 0.5:.1f}" for y, x in loop) + "Z" for loop in loops
    )
    return from_path(name, path, _SIZE, fill, "evenodd")
