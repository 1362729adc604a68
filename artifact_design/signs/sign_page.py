"""Where a sign lies on its page, and pages that hold more or less than a sign."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its slow submodules load on first use.
from jaxtyping import Bool, Float, Shaped, UInt8
from PIL import Image, ImageDraw

from artifact_design.signs.drawings import Drawing, Layer, arrange, ink_box
from patch3d.core.errors import InputError

_FILLS_PAGE = 0.9  # A sign whose longer side has this share of its page's is left where it is.
_LEAST_SHARE = 0.5  # The share below which a sign is taken to be lost on its page.
_HOLES = 0.05  # The share of a sign that may be transparent, as for its bolts.
_MEASURED = 768  # The side at which a sign is found on its page.
_GREY = 16  # A colour whose 8-bit channels lie within this is a grey.

Mask = Bool[np.ndarray, "r r"]


def page_share(alpha: Shaped[np.ndarray, "r r"]) -> float:
    """The longer side of what is drawn, as a share of the canvas's."""
    left, top, right, bottom = ink_box(alpha)
    return float(max(right - left, bottom - top))


def filling_pages(signs: Sequence[Drawing]) -> list[Drawing]:
    """The signs, with each that lies on a larger page centred, and as large as the others."""
    fills = [page_share(sign.pixels[..., 3]) >= _FILLS_PAGE for sign in signs]
    if all(fills):
        return list(signs)
    shares = [page_share(_alpha(sign)) for sign, fill in zip(signs, fills, strict=True) if fill]
    share = float(np.median(shares)) if shares else 1.0
    return [sign if fill else _zoomed(sign, share) for sign, fill in zip(signs, fills, strict=True)]


def _alpha(drawing: Drawing) -> Float[np.ndarray, "r r"]:
    return np.asarray(drawing.image(_MEASURED))[..., 3] / 255


def _zoomed(sign: Drawing, share: float) -> Drawing:
    """A small sign is measured coarsely, so it is measured again once it is enlarged."""
    layer = Layer(sign)
    zoomed = sign
    for goal in (0.8, share):
        alpha = _alpha(zoomed)
        left, top, right, bottom = ink_box(alpha)
        zoom = goal / page_share(alpha)
        x = 0.5 + zoom * (layer.x - (left + right) / 2)
        y = 0.5 + zoom * (layer.y - (top + bottom) / 2)
        layer = Layer(sign, x, y, zoom * layer.side)
        zoomed = arrange(sign.name, [layer])
    return zoomed


def check_fills_page(alpha: Float[np.ndarray, "r r"]) -> None:
    share = page_share(alpha)
    if share < _LEAST_SHARE:
        raise InputError(
            f"it spans only {share:.0%} of its page; fit the page of each drawing to the blank"
        )


def check_not_hollow(outline: Mask) -> None:
    gaps, _ = scipy.ndimage.label(~np.pad(outline, 1))
    holes = ((gaps > 0) & (gaps != gaps[0, 0])).sum()
    if holes > _HOLES * (holes + outline.sum()):
        raise InputError("it is transparent inside; fill its ground, even where that is white")


def check_no_backdrop(pixels: UInt8[np.ndarray, "r r 4"]) -> None:
    """Refuses a white or grey page with a sign on it, which would be taken for a square sign."""
    outline = pixels[..., 3] > 127
    left, top, right, bottom = (ink_box(outline) * len(outline)).round().astype(int)
    page = pixels[top + 2 : bottom - 2, left + 2 : right - 2].astype(int)
    if page_share(outline) < 0.995 or page.size == 0 or page[..., 3].min() < 255:
        return
    backdrop = page[0, 0, :3]
    pieces, count = scipy.ndimage.label(np.abs(page[..., :3] - backdrop).max(-1) > _GREY)
    if np.ptp(backdrop) > _GREY or count == 0:
        return
    largest = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    figure = scipy.ndimage.binary_fill_holes(largest)
    rows, cols = np.nonzero(figure)
    spans = np.array([np.ptp(rows), np.ptp(cols)]) / figure.shape
    is_convex = figure.sum() > 0.95 * convex_hull(figure).sum()
    is_own_border = spans.min() > 0.85 and figure.sum() > 0.95 * np.ptp(rows) * np.ptp(cols)
    # A dark dot or digit is the symbol of a square sign. A sign is large, or has colour too.
    has_parts = (np.abs(page[figure] - np.median(page[largest], 0)).max(-1) > _GREY).mean() > 0.1
    is_coloured = (np.ptp(page[figure][:, :3], axis=-1) > _GREY).mean() > 0.1
    if is_convex and not is_own_border and has_parts and (is_coloured or spans.max() > 0.85):
        raise InputError(
            "a background fills its page; delete that. If the sign is itself rectangular, "
            "leave a thin transparent margin around it"
        )


def depth_within(mask: Mask) -> Float[np.ndarray, "r r"]:
    """Each pixel's distance from the nearest one outside the mask or the canvas."""
    return scipy.ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]


def convex_hull(mask: Mask) -> Mask:
    points = np.argwhere(mask & ~scipy.ndimage.binary_erosion(mask))[:, ::-1]
    if np.linalg.matrix_rank(points - points[0]) < 2:
        return mask
    hull = Image.new("1", mask.shape[::-1])
    ImageDraw.Draw(hull).polygon(
        points[scipy.spatial.ConvexHull(points).vertices].ravel().tolist(), 1
    )
    return np.asarray(hull)
