"""Which colours of a sign must be told apart.

A region's grounds are the colours that lie under it and also show beside it, such as the white
field around a black symbol.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import scipy  # Its slow submodules load on first use.
from jaxtyping import Bool, Float, Int

from artifact_design.search.color_vision import contrast
from artifact_design.signs.standard import Color, Region, Sign

BLANK = -1  # In place of a region's index: the blank, on which the regions lie.
_OUTSIDE = -2  # In place of a region's index: beyond the sign's outline.
_BENEATH = 0.1  # A ground lies under at least this share of its region.
_VISIBLE = 0.005  # A ground's layer shows on more than this share of the canvas.
_SHOWN = 0.02  # A colour that covers this share of a region is one of its colours.
_TONES = 16  # Colours are told apart in so many steps of each channel.

_jitted_contrast = jax.jit(contrast)


class Ground(NamedTuple):
    """One ground of one region.

    Attributes:
        region: The index of the region that lies on it.
        layer: The index of the region that has the ground's colour, or `BLANK`.
        color: RGB in [0, 1].
    """

    region: int
    layer: int
    color: Color


def grounds(sign: Sign) -> list[Ground]:
    """The grounds of all of a sign's regions, from the bottom region up."""
    top_layers = np.where(sign.blank.pixels[..., 3] > 0.5, BLANK, _OUTSIDE)  # At each pixel.
    beneath = []
    for index, region in enumerate(sign.regions):
        covered = _covered(region)
        painted_below = dataclasses.replace(sign, regions=sign.regions[:index]).painted()
        for layer, color in _main_colors(top_layers[covered], painted_below[covered, :3]):
            beneath.append(Ground(index, layer, color))
        top_layers[covered] = index
    return [ground for ground in beneath if (top_layers == ground.layer).mean() > _VISIBLE]


def _main_colors(
    layers: Int[np.ndarray, " pixels"], colors: Float[np.ndarray, "pixels 3"]
) -> Iterator[tuple[int, Color]]:
    """Groups pixels by their layer and tone. Yields each large group's layer and median colour."""
    tones = np.round(_TONES * colors).astype(int)
    tone_count = _TONES + 1
    groups = layers * tone_count**3 + np.ravel_multi_index(tones.T, (tone_count,) * 3)
    for group in np.unique(groups):
        members = groups == group
        layer = int(layers[members][0])
        if layer != _OUTSIDE and members.sum() >= _BENEATH * len(groups):
            yield layer, tuple(np.median(colors[members], 0).tolist())


def _covered(region: Region) -> Bool[np.ndarray, "r r"]:
    """Where the region is at least half as opaque as it ever is."""
    alpha = region.drawing.pixels[..., 3]
    return alpha >= alpha.max() / 2


def colors_on(region: Region, ground: Color) -> list[Color]:
    """A region's one colour, or else each that it is drawn in.

    Blended edges do not count. Nor do holes that are painted in the ground's colour.
    """
    if region.color:
        return [region.color]
    pixels = region.drawing.pixels
    colors = pixels[..., :3] / pixels[..., 3:].clip(1e-6)
    covered = _covered(region)
    like_ground = np.abs(colors - ground).max(-1) < 1 / _TONES
    enclosed = scipy.ndimage.binary_fill_holes(covered & ~like_ground)
    holes = like_ground & enclosed
    local_range = scipy.ndimage.morphological_gradient(colors, (2, 2, 1)).max(-1)
    flat = covered & ~holes & (local_range < 1 / _TONES)
    if not flat.any():
        return [region.mean_color]
    samples = colors[flat]
    _, tones = np.unique(np.round(_TONES * samples), axis=0, return_inverse=True)
    counts = np.bincount(tones)
    shown = np.flatnonzero(counts >= min(_SHOWN * len(samples), int(counts.max())))
    return [tuple(np.median(samples[tones == tone], 0).tolist()) for tone in shown]


def least_contrast(sign: Sign) -> Float[np.ndarray, " visions"] | None:
    """Under each of `VISIONS`, the lowest contrast between a region's colour and its ground.

    Only pairs count of which a search may change one. If there is none, it returns None.
    """
    upper_colors = []
    ground_colors = []
    for ground in grounds(sign):
        region = sign.regions[ground.region]
        ground_is_free = ground.layer != BLANK and sign.regions[ground.layer].free
        if region.free or ground_is_free:
            for color in colors_on(region, ground.color):
                upper_colors.append(color)
                ground_colors.append(ground.color)
    if not upper_colors:
        return None
    return np.asarray(_jitted_contrast(np.array(upper_colors), np.array(ground_colors))).min(0)
