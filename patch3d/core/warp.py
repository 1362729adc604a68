"""The perspective warp, for patches, signs and geometric augmentation.

Pixel (row, col) covers the unit square whose centre is at x = col + 0.5,
y = row + 0.5. Homographies act on (x, y, 1) and are applied by scalar
arithmetic: accelerators round matrix products to a fraction of a pixel or worse.
"""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Homography = Float[Array, "3 3"]
_Taps = list[tuple[Array, Array]]  # Along one axis: a texel index and its weight, for each tap.

_SUBSAMPLES = 2  # Per axis, in each pixel; they let the filter follow a slanted footprint.
_TEXELS_PER_SAMPLE = 4  # The largest table of neighbourhoods that is worth building.


def compose(outer: Homography, inner: Homography) -> Homography:
    """The matrix product, at full precision on every device."""
    return (outer[:, :, None] * inner[None]).sum(1)


def from_unit_square(corners: Float[Array, "4 2"]) -> Homography:
    """Maps the unit square's corners, clockwise from (0, 0), to these."""
    a, b, c, d = (jnp.append(corner, 1) for corner in corners)
    # In homogeneous coordinates the third corner is the sum of the other three, suitably weighted.
    at_a, at_b, at_d = ((c * jnp.cross(*pair)).sum() for pair in ((b, d), (d, a), (a, b)))
    return jnp.stack([at_b * b + at_a * a, at_d * d + at_a * a, -at_a * a], 1) / -at_a


def adjugate(matrix: Homography) -> Homography:
    """The inverse up to scale, which stays finite where the matrix is singular."""
    a, b, c = matrix.T
    return jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)])


def _source(matrix: Homography, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Where (x, y) comes from, and the homogeneous weight, positive in front of the camera."""
    u, v, w = (row[0] * x + row[1] * y + row[2] for row in matrix)
    safe = jnp.where(w > 1e-12, w, 1.0)
    return u / safe, v / safe, jnp.where(w > 1e-12, w, 0.0)


def _gather(texture: Array, places: Array) -> Array:
    """The texels at these places in row-major order, with all their channels."""
    flat = texture.reshape(-1, texture.shape[-1])
    return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _blend(texture: Array, rows: _Taps, cols: _Taps) -> Array:
    terms = [
        _gather(texture, row * texture.shape[1] + col) * (down * across)[..., None]
        for (row, down), (col, across) in itertools.product(rows, cols)
    ]
    return sum(terms[1:], terms[0])


def resample(image: Float[Array, "h w c"], source_from_image: Homography) -> Float[Array, "h w c"]:
    """Warps by bilinear interpolation, repeating the edges. For scales near one."""

    def taps(position: Array, length: int) -> _Taps:
        position = jnp.clip(position - 0.5, 0, length - 1)
        first = jnp.minimum(position.astype(jnp.int32), max(length - 2, 0))
        return [
            (first, first + 1 - position),
            (jnp.minimum(first + 1, length - 1), position - first),
        ]

    height, width, _ = image.shape
    u, v, _ = _source(source_from_image, jnp.arange(width) + 0.5, jnp.arange(height)[:, None] + 0.5)
    return _blend(image, taps(v, height), taps(u, width))


def _pyramid(texture: Array, axis: int) -> Array:
    """The texture along `axis`, followed by its means over 2, 4, 8... texels."""
    length, levels = texture.shape[axis], []
    texture = jnp.moveaxis(texture, axis, 0)
    counts = np.ones(length, np.float32)
    for _ in _level_starts(length):
        levels.append(texture / counts[:, None, None])
        odd = len(texture) % 2
        texture = jnp.pad(texture, [(0, odd), (0, 0), (0, 0)])
        texture, counts = texture[::2] + texture[1::2], np.pad(counts, (0, odd))
        counts = counts[::2] + counts[1::2]
    return jnp.moveaxis(jnp.concatenate(levels), 0, axis)


def _level_starts(length: int) -> np.ndarray:
    sizes = [math.ceil(length / 2**level) for level in range(max((length - 1).bit_length(), 1))]
    return np.cumsum([0, *sizes[:-1]], dtype=np.int32)


def _box_taps(centre: Array, extent: Array, length: int) -> _Taps:
    """Integrates a box exactly, at the finest pyramid level where it meets three cells at most."""
    starts = _level_starts(length)
    extent = jnp.maximum(extent, 1e-2)
    low, high = (jnp.clip(centre + side * extent / 2, 0, length) for side in (-1, 1))
    level = jnp.clip(jnp.ceil(jnp.log2(extent / 2)), 0, len(starts) - 1).astype(jnp.int32)
    cell = 1 << level
    first, last = (low / cell).astype(jnp.int32), (length - 1) >> level
    # Dividing by the rounded ends, not by `extent`, makes the weights of a box inside sum to one.
    size = jnp.maximum((centre + extent / 2) - (centre - extent / 2), extent / 2)
    taps = []
    for index in (first, first + 1, first + 2):
        overlap = jnp.minimum(high, (index + 1) * cell) - jnp.maximum(low, index * cell)
        taps.append((jnp.asarray(starts)[level] + jnp.minimum(index, last), overlap.clip(0) / size))
    return taps


def project(
    texture: Float[Array, "th tw c"],
    texture_from_image: Homography,
    shape: tuple[int, ...],
    offset: Array | tuple[int, int] = (0, 0),
) -> tuple[Float[Array, "h w c"], Float[Array, "h w 1"]]:
    """Draws a texture with anti-aliasing: each pixel is the mean of the texels that it sees.

    Args:
        texture: Any channels. The result is linear in them.
        texture_from_image: Points with a negative homogeneous weight are not drawn.
        shape: The height and width of the window to draw.
        offset: The window's first row and column in the image.

    Returns:
        The texture multiplied by its coverage of each pixel, and that coverage.
    """
    matrix = texture_from_image
    steps = (np.arange(_SUBSAMPLES, dtype=np.float32) + 0.5) / _SUBSAMPLES
    y = offset[0] + jnp.arange(shape[0])[:, None] + steps[:, None, None, None]
    x = offset[1] + jnp.arange(shape[1]) + steps[:, None, None]
    u, v, w = _source(matrix, x, y)

    def taps(position: Array, row: Array, length: int) -> _Taps:
        slopes = (row[k] - position * matrix[2, k] for k in (0, 1))
        squared = sum(slope**2 for slope in slopes) + 1e-30
        return _box_taps(position, jnp.sqrt(squared) / jnp.where(w > 0, w * _SUBSAMPLES, 1), length)

    rows = [(i, jnp.where(w > 0, weight, 0)) for i, weight in taps(v, matrix[1], texture.shape[0])]
    cols = taps(u, matrix[0], texture.shape[1])
    pyramid = _pyramid(_pyramid(texture, 0), 1)
    color = jax.lax.platform_dependent(
        cpu=partial(_filter_by_channel, pyramid, rows, cols),
        default=partial(_filter_by_rows, pyramid, rows, cols),
    )
    coverage = jnp.multiply(sum(t[1] for t in rows), sum(t[1] for t in cols))
    return color, _pixel_means(coverage)[..., None]


def _filter_by_channel(pyramid: Array, rows: _Taps, cols: _Taps) -> Float[Array, "h w c"]:
    """A channel at a time, a CPU gathers and scatters two to three times as fast."""
    planes = jnp.moveaxis(pyramid, -1, 0)[..., None]
    color = jax.lax.map(lambda plane: _pixel_means(_blend(plane, rows, cols)[..., 0]), planes)
    return jnp.moveaxis(color, 0, -1)


def _filter_by_rows(pyramid: Array, rows: _Taps, cols: _Taps) -> Float[Array, "h w c"]:
    """An accelerator pays for each index, so each sample gathers all its texels as one row.

    The taps that have weight are neighbours, and a table holds every texel's neighbourhood.
    Where that table would far outgrow the samples, each tap gathers a whole texel instead.
    """
    height, width, channels = pyramid.shape
    corners = rows[0][0] * width + cols[0][0]
    if height * width > _TEXELS_PER_SAMPLE * corners.size:
        return _pixel_means(_blend(pyramid, rows, cols))
    padded = jnp.pad(pyramid, [(0, len(rows) - 1), (0, len(cols) - 1), (0, 0)])
    shifts = list(np.ndindex(len(rows), len(cols)))
    table = jnp.concatenate([padded[i : i + height, j : j + width] for i, j in shifts], -1)
    texels = _gather(table, corners).reshape(*corners.shape, len(shifts), channels)
    weights = jnp.stack([rows[i][1] * cols[j][1] for i, j in shifts], -1)
    return _pixel_means((texels * weights[..., None]).sum(-2))


def _pixel_means(samples: Float[Array, "s s h w *c"]) -> Float[Array, "h w *c"]:
    """Plain sums, which fuse with the samples' computation as a reduction does not."""
    each = [samples[index] for index in np.ndindex(samples.shape[:2])]
    return sum(each[1:], each[0]) / len(each)
