"""Max pooling: XLA's own on accelerators, with a faster derivative on a CPU."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from patch3d.core.kernels.maps import Maps, pad_to


@partial(jax.jit, static_argnames=("size", "stride", "padding"))
def max_pool(x: Maps, size: int, stride: int, padding: int) -> Maps:
    """Max pooling. The first of equal values gets the gradient, as in PyTorch."""
    return lax.platform_dependent(
        x,
        cpu=lambda x: _pool_cpu(x, size, stride, padding),
        default=lambda x: _pool(x, size, stride, padding),
    )


def _pool(x: Maps, size: int, stride: int, padding: int) -> Maps:
    pads = [(padding, padding), (padding, padding), (0, 0), (0, 0)]
    return lax.reduce_window(x, -np.inf, lax.max, (size, size, 1, 1), (stride, stride, 1, 1), pads)


_pool_cpu = jax.custom_jvp(_pool, nondiff_argnums=(1, 2, 3))


@_pool_cpu.defjvp
def _pool_jvp(
    size: int, stride: int, padding: int, primals: tuple[Maps], tangents: tuple[Maps]
) -> tuple[Maps, Maps]:
    """Reads each tangent at its winner's index."""
    (x,), (tangent,) = primals, tangents
    y = _pool(x, size, stride, padding)
    rows, cols, images, channels = y.shape
    padded = pad_to(x, padding, (rows - 1) * stride + size, (cols - 1) * stride + size, -np.inf)
    shift = jnp.zeros(y.shape, jnp.int32)
    for i, j in reversed(list(itertools.product(range(size), repeat=2))):
        tap = padded[i::stride, j::stride][:rows, :cols]
        shift = jnp.where(tap == y, (i - padding) * x.shape[1] + j - padding, shift)
    row, col, image, channel = (lax.broadcasted_iota(jnp.int32, y.shape, a) for a in range(4))
    centre = row * stride * x.shape[1] + col * stride
    winner = ((centre + shift) * images + image) * channels + channel
    return y, tangent.ravel().at[winner].get(mode="promise_in_bounds", wrap_negative_indices=False)
