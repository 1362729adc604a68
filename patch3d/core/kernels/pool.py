"""Max pooling: XLA's own on accelerators, shifted maxima on a CPU."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core.kernels.maps import Maps, by_platform, taps, unfused
from patch3d.core.kernels.plain import plain_max_pool


@partial(jax.jit, static_argnames=("size", "stride", "padding"))
def max_pool(x: Maps, size: int, stride: int, padding: int) -> Maps:
    """`plain_max_pool`. The first of equal values gets the gradient, as in PyTorch."""
    return by_platform(
        x,
        cpu=lambda x: _pool_cpu(x, size, stride, padding),
        default=lambda x: plain_max_pool(x, size, stride, padding),
    )


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _pool_cpu(x: Maps, size: int, stride: int, padding: int) -> Maps:
    return unfused(lambda: reduce(jnp.maximum, taps(x, size, stride, padding, -np.inf)), x)


@_pool_cpu.defjvp
def _pool_jvp(
    size: int, stride: int, padding: int, primals: tuple[Maps], tangents: tuple[Maps]
) -> tuple[Maps, Maps]:
    (x,) = primals
    (dx,) = tangents
    y = _pool_cpu(x, size, stride, padding)

    def first_winning_taps() -> Maps:
        winners = jnp.zeros_like(y)
        for index, tap in reversed(list(enumerate(taps(x, size, stride, padding, -np.inf)))):
            winners = jnp.where(tap == y, index, winners)
        return winners

    winners = unfused(first_winning_taps, y)
    shifted = taps(dx, size, stride, padding, 0)
    terms = (jnp.where(winners == index, tap, 0) for index, tap in enumerate(shifted))
    return y, reduce(jnp.add, terms)
