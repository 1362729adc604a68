"""Max pooling: XLA's own on accelerators, shifted maxima on a CPU."""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from patch3d.core.kernels.maps import Maps, by_platform, output_size, pad_to, unfused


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


def _taps(x: Maps, size: int, stride: int, padding: int, fill: float) -> list[Maps]:
    """What each tap reads, as shifts of the map's phases, whose gradient is no scatter."""
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[:2])
    down, across = (math.ceil(length / stride) for length in x.shape[:2])
    x = pad_to(x, 0, down * stride, across * stride, fill)
    lines = jnp.unstack(x.reshape(down, stride, across, stride, *x.shape[2:]), axis=1)
    phases, taps = [jnp.unstack(line, axis=2) for line in lines], []
    for (i, p), (j, q) in itertools.product(
        [divmod(tap - padding, stride) for tap in range(size)], repeat=2
    ):
        pads = [(-i, rows - down + i, 0), (-j, cols - across + j, 0), (0, 0, 0), (0, 0, 0)]
        taps.append(lax.pad(phases[p][q], jnp.array(fill, x.dtype), pads))
    return taps


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _pool_cpu(x: Maps, size: int, stride: int, padding: int) -> Maps:
    return reduce(jnp.maximum, _taps(x, size, stride, padding, -np.inf))


@_pool_cpu.defjvp
def _pool_jvp(
    size: int, stride: int, padding: int, primals: tuple[Maps], tangents: tuple[Maps]
) -> tuple[Maps, Maps]:
    y = _pool_cpu(primals[0], size, stride, padding)

    def winners() -> Maps:
        found, taps = jnp.zeros_like(y), _taps(primals[0], size, stride, padding, -np.inf)
        for index, tap in reversed(list(enumerate(taps))):
            found = jnp.where(tap == y, index, found)
        return found

    won, moved = unfused(winners, y), _taps(tangents[0], size, stride, padding, 0)
    return y, reduce(jnp.add, (jnp.where(won == index, tap, 0) for index, tap in enumerate(moved)))
