"""The perspective warp, for patches, signs and geometric augmentation.

Pixel (row, col) covers the unit square whose centre is at x = col + 0.5,
y = row + 0.5. Homographies act on (x, y, 1) and are applied by scalar
arithmetic: accelerators round matrix products to a fraction of a pixel or worse.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from patch3d.core.kernels.texture_filter import fast_filter
from patch3d.core.texels import Tap, blend, box_taps, linear_taps, pixel_means, pyramid

Homography = Float[Array, "3 3"]

_SUBSAMPLES = 2  # Per axis, in each pixel; they let the filter follow a slanted footprint.
_LEAST_WEIGHT = 1e-12  # A point of less homogeneous weight lies on the horizon or behind it.
_LEAST_SQUARE = 1e-30  # Keeps a square root's gradient finite.


def compose(outer: Homography, inner: Homography) -> Homography:
    """The matrix product, at full precision on every device."""
    return (outer[:, :, None] * inner[None]).sum(1)


def from_unit_square(corners: Float[ArrayLike, "4 2"]) -> Homography:
    """Maps the unit square's corners, clockwise from (0, 0), to these (x, y)."""
    a, b, c, d = (jnp.append(corner, 1) for corner in jnp.asarray(corners))
    # The matrix maps (0, 0, 1), (1, 0, 1) and (0, 1, 1) to multiples of a, b and d. As (1, 1, 1)
    # is the last two less the first, those multiples must sum to c. Cramer's rule gives them.
    at_a = (c * jnp.cross(b, d)).sum()
    at_b = (c * jnp.cross(d, a)).sum()
    at_d = (c * jnp.cross(a, b)).sum()
    return jnp.stack([at_b * b + at_a * a, at_d * d + at_a * a, -at_a * a], 1) / -at_a


def adjugate(matrix: Homography) -> Homography:
    """The inverse up to scale, which stays finite where the matrix is singular."""
    a, b, c = matrix.T
    return jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)])


def _source(matrix: Any, x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The (u, v) that (x, y) comes from, and the homogeneous weight, 0 behind the camera."""
    u, v, weight = (row[0] * x + row[1] * y + row[2] for row in matrix)
    divisor = jnp.where(weight > _LEAST_WEIGHT, weight, 1.0)
    return u / divisor, v / divisor, jnp.where(weight > _LEAST_WEIGHT, weight, 0.0)


def resample(
    image: Float[ArrayLike, "h w c"], source_from_image: Float[ArrayLike, "3 3"]
) -> Float[Array, "h w c"]:
    """Warps by bilinear interpolation, repeating the edges. It aliases if it shrinks much."""
    image = jnp.asarray(image)
    height, width, _ = image.shape
    x = jnp.arange(width) + 0.5
    y = jnp.arange(height)[:, None] + 0.5
    u, v, _ = _source(source_from_image, x, y)
    return blend(image, rows=linear_taps(v, height), cols=linear_taps(u, width))


def project(
    texture: Float[ArrayLike, "th tw c"],
    texture_from_image: Float[ArrayLike, "3 3"],
    shape: tuple[int, ...],
    offset: Array | np.ndarray | tuple[Any, Any] = (0, 0),
    texture_filter: Callable[[Array, list[Tap], list[Tap]], Array] = fast_filter,
) -> tuple[Float[Array, "h w c"], Float[Array, "h w 1"]]:
    """Draws a texture with anti-aliasing: each pixel is the mean of the texels that it sees.

    Each pixel has 2 x 2 samples. Each sample averages a box of the texture, whose sides are the
    distances that the texture's coordinates move from one sample to the next.

    Args:
        texture: Any channels. The result is linear in them.
        texture_from_image: Maps pixels to texels. Points with a negative homogeneous weight are
            not drawn.
        shape: The height and width of the window to draw.
        offset: The window's first row and column in the image.
        texture_filter: Averages the boxes. `texels.plain_filter` is the definition.

    Returns:
        The texture multiplied by its coverage of each pixel, and that coverage.
    """
    matrix = jnp.asarray(texture_from_image)
    texture_height, texture_width, _ = np.shape(texture)
    height, width = shape[:2]
    top, left = offset[0], offset[1]
    steps = (np.arange(_SUBSAMPLES, dtype=np.float32) + 0.5) / _SUBSAMPLES
    y = top + jnp.arange(height)[:, None] + steps[:, None, None, None]
    x = left + jnp.arange(width) + steps[:, None, None]
    u, v, weight = _source(matrix, x, y)
    in_front = weight > 0

    def taps(coordinate: Array, row: Array, length: int) -> list[Tap]:
        # By the quotient rule, these are the coordinate's slopes along x and y, times the weight.
        slopes = (row[axis] - coordinate * matrix[2, axis] for axis in (0, 1))
        steepness = jnp.sqrt(sum(slope**2 for slope in slopes) + _LEAST_SQUARE)
        extent = steepness / jnp.where(in_front, weight * _SUBSAMPLES, 1)
        return box_taps(coordinate, extent, length)

    rows = [
        Tap(tap.position, weight=jnp.where(in_front, tap.weight, 0))
        for tap in taps(v, matrix[1], texture_height)
    ]
    cols = taps(u, matrix[0], texture_width)
    color = texture_filter(pyramid(texture), rows, cols)
    coverage = jnp.multiply(sum(tap.weight for tap in rows), sum(tap.weight for tap in cols))
    return color, pixel_means(coverage)[..., None]
