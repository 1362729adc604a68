"""Shapes and padding of channels-last feature maps."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "_n _h _w _c"]
Kernel = Float[Array, "_k _k _c _o"]


def output_size(length: int, size: int, stride: int, padding: int) -> int:
    return (length + 2 * padding - size) // stride + 1


def pad_to(x: Maps, before: int, rows: int, cols: int, fill: float = 0.0) -> Maps:
    """Pads the top and left by `before`, then pads or trims the far sides to the given size."""
    pads = [(before, rows - x.shape[1] - before, 0), (before, cols - x.shape[2] - before, 0)]
    return lax.pad(x, jnp.array(fill, x.dtype), [(0, 0, 0), *pads, (0, 0, 0)])
