"""Reading a texture between its pixels, which are called texels, and averaging it over boxes.

A *tap* is a texel's index along one axis, with its weight. A sample has a few taps along each
axis, and is the weighted sum of the texels at all pairs of them.
"""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

_LEAST_EXTENT = 1e-2  # In texels. A box without a width would have no mean.


class Tap(NamedTuple):
    """For each sample, one texel's position along an axis, and its weight."""

    position: Array
    weight: Array


def gather(texture: Float[Array, "th tw c"], places: Int[Array, "*n"]) -> Float[Array, "*n c"]:
    """The texels at these places in row-major order, with all their channels."""
    flat = texture.reshape(-1, texture.shape[-1])
    return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def blend(texture: Float[Array, "th tw c"], rows: list[Tap], cols: list[Tap]) -> Array:
    """The value of each sample, with the channels last."""
    width = texture.shape[1]
    terms = [
        gather(texture, row.position * width + col.position) * (row.weight * col.weight)[..., None]
        for row, col in itertools.product(rows, cols)
    ]
    return sum(terms[1:], terms[0])


def linear_taps(coordinate: Array, length: int) -> list[Tap]:
    """The two taps of linear interpolation. Beyond the ends, the last texel repeats."""
    coordinate = jnp.clip(coordinate - 0.5, 0, length - 1)
    first = jnp.minimum(coordinate.astype(jnp.int32), max(length - 2, 0))
    return [
        Tap(first, weight=first + 1 - coordinate),
        Tap(jnp.minimum(first + 1, length - 1), weight=coordinate - first),
    ]


def pyramid(texture: Float[ArrayLike, "th tw c"]) -> Float[Array, "rows cols c"]:
    """Along each axis, the texture followed by its means over cells of 2, 4, 8... texels."""
    return _with_coarser_levels(_with_coarser_levels(texture, axis=0), axis=1)


def _with_coarser_levels(texture: ArrayLike, axis: int) -> Array:
    sums = jnp.moveaxis(texture, axis, 0)
    counts = np.ones(len(sums), np.float32)
    levels = []
    for _ in _level_starts(len(sums)):
        levels.append(sums / counts[:, None, None])
        odd = len(sums) % 2
        sums = jnp.pad(sums, [(0, odd), (0, 0), (0, 0)])
        sums = sums[::2] + sums[1::2]
        counts = np.pad(counts, (0, odd))
        counts = counts[::2] + counts[1::2]
    return jnp.moveaxis(jnp.concatenate(levels), 0, axis)


def _level_starts(length: int) -> np.ndarray:
    """Where each level begins along an axis of the pyramid. The coarsest has two cells."""
    levels = max((length - 1).bit_length(), 1)
    sizes = [math.ceil(length / 2**level) for level in range(levels)]
    return np.cumsum([0, *sizes[:-1]], dtype=np.int32)


def box_taps(centre: Array, extent: Array, length: int) -> list[Tap]:
    """The taps in the `pyramid` that average a box along one axis.

    The box is integrated exactly, at the finest level where it meets three cells at most. The
    weights sum to the share of the box that lies on the texture.

    Args:
        centre: The middle of each sample's box, in texels.
        extent: The box's length, in texels.
        length: The texture's length.
    """
    starts = _level_starts(length)
    extent = jnp.maximum(extent, _LEAST_EXTENT)
    low, high = (jnp.clip(centre + side * extent / 2, 0, length) for side in (-1, 1))
    level = jnp.clip(jnp.ceil(jnp.log2(extent / 2)), 0, len(starts) - 1).astype(jnp.int32)
    cell_size = 1 << level
    first_cell = (low / cell_size).astype(jnp.int32)
    last_cell = (length - 1) >> level
    # Dividing by the rounded ends, not by `extent`, makes the weights of a box inside sum to one.
    size = jnp.maximum((centre + extent / 2) - (centre - extent / 2), extent / 2)
    taps = []
    for cell in (first_cell, first_cell + 1, first_cell + 2):
        overlap = jnp.minimum(high, (cell + 1) * cell_size) - jnp.maximum(low, cell * cell_size)
        position = jnp.asarray(starts)[level] + jnp.minimum(cell, last_cell)
        taps.append(Tap(position, weight=overlap.clip(0) / size))
    return taps


def pixel_means(samples: Float[Array, "s s h w *c"]) -> Float[Array, "h w *c"]:
    """The mean of each pixel's samples. Plain sums fuse with what precedes, unlike a reduction."""
    terms = [samples[index] for index in np.ndindex(samples.shape[:2])]
    return sum(terms[1:], terms[0]) / len(terms)


def plain_filter(
    texture: Float[Array, "th tw c"], rows: list[Tap], cols: list[Tap]
) -> Float[Array, "h w c"]:
    """Each pixel's colour: the mean of its samples. `kernels.texture_filter` is its fast twin."""
    return pixel_means(blend(texture, rows, cols))
