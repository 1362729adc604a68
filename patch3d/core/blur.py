"""Gaussian blur along one axis, as a matrix: `rows @ image @ columns.T` blurs an image.

On small images a product with a matrix is faster than a convolution, and sigma may be traced.
The two matrices differ in what they take to lie beyond the image's border.
"""

from typing import Any

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int


def renormalized_gaussian_matrix(
    lines: Int[ArrayLike, " lines"], length: int, sigma: Any, radius: int | None = None
) -> Float[ArrayLike, "lines length"]:
    """The blur that leaves out what lies beyond the ends, and scales each row to a sum of 1.

    Args:
        lines: The positions whose rows are wanted. NumPy's give a NumPy matrix in float64.
        length: The number of pixels along the axis.
        sigma: The standard deviation, in pixels.
        radius: How many pixels the blur reaches. Left out, it has no limit.
    """
    numpy: Any = jnp if isinstance(lines, jax.Array) else np
    distances = numpy.asarray(lines)[:, None] - np.arange(length)
    weights = numpy.exp(-0.5 * (distances / sigma) ** 2)
    if radius is not None:
        weights *= numpy.abs(distances) <= radius
    return weights / weights.sum(1, keepdims=True)


def gaussian_matrix(length: int, sigma: Any, radius: int) -> Float[Array, "length length"]:
    """The blur that repeats the pixel at each end. The arguments are as above."""
    size = 2 * radius + 1
    impulse = np.eye(1, size, radius, np.float32)[..., None]
    taps = pix.gaussian_blur(impulse, sigma, size).ravel()
    padding = np.pad(np.eye(length, dtype=np.float32), [(radius, radius), (0, 0)], "edge")
    shifts = np.stack([padding[shift : shift + length] for shift in range(size)])
    return jnp.tensordot(taps / taps.sum(), shifts, 1)
