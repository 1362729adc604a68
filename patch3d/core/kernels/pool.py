"""Max pooling: XLA's own on accelerators, shifted maxima on a CPU."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from patch3d.core.kernels.maps import Maps, by_platform, taps, unfused


@partial(jax.jit, static_argnames=("size", "stride", "padding"))
def max_pool(x: Maps, size: int, stride: int, padding: int) -> Maps:
    """Max pooling. The first of equal values gets the gradient, as in PyTorch."""
    return by_platform(
        x,
        cpu=lambda x: _pool_cpu(x, size, stride, padding),
        default=lambda x: _pool_native(x, size, stride, padding),
    )


def _pool_native(x: Maps, size: int, stride: int, padding: int) -> Maps:
    pads = [(padding, padding), (padding, padding), (0, 0), (0, 0)]
    return lax.reduce_window(x, -np.inf, lax.max, (size, size, 1, 1), (stride, stride, 1, 1), pads)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _pool_cpu(x: Maps, size: int, stride: int, padding: int) -> Maps:
    return unfused(lambda: reduce(jnp.maximum, taps(x, size, stride, padding, -np.inf)), x)


@_pool_cpu.defjvp
def _pool_jvp(
    size: int, stride: int, padding: int, primals: tuple[Maps], tangents: tuple[Maps]
) -> tuple[Maps, Maps]:
    y = _pool_cpu(primals[0], size, stride, padding)

    def winners() -> Maps:
        found, read = jnp.zeros_like(y), taps(primals[0], size, stride, padding, -np.inf)
        for index, tap in reversed(list(enumerate(read))):
            found = jnp.where(tap == y, index, found)
        return found

    won, moved = unfused(winners, y), taps(tangents[0], size, stride, padding, 0)
    return y, reduce(jnp.add, (jnp.where(won == index, tap, 0) for index, tap in enumerate(moved)))
