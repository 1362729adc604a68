"""Feature maps, whose axes are rows, columns, images and channels.

With the positions outermost, each holds one contiguous matrix. Slicing and padding then
move whole blocks, and a linear map of the positions is a plain matrix product.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from patch3d.core.sharding import map_shards

Maps = Float[Array, "_h _w _n _c"]
Kernel = Float[Array, "_k _k _c _o"]


def to_maps(images: Float[Array, "n h w c"]) -> Maps:
    return jnp.moveaxis(images, 0, 2)


def flattened(x: Array) -> Float[Array, "n features"]:
    """One row for each image, with its channels innermost."""
    return jnp.moveaxis(x, -2, 0).reshape(x.shape[-2], -1)


def output_size(length: int, size: int, stride: int, padding: int) -> int:
    return (length + 2 * padding - size) // stride + 1


def by_platform(x: Maps, cpu: Callable[[Maps], Maps], default: Callable[[Maps], Maps]) -> Maps:
    """Applies `cpu` on a CPU, and `default` on any other device.

    The CPU's kernels mix the images with other axes, so the compiler could not split them among
    devices. They are therefore given one device's images at a time.
    """
    return lax.platform_dependent(x, cpu=lambda x: map_shards(cpu, x, axis=2), default=default)


def unfused(compute: Callable[[], Array], seen: Array) -> Array:
    """`compute()`, which a CPU then fuses neither with its inputs nor with its uses.

    XLA ignores `optimization_barrier` there, but not a branch on `seen`, which is any array.
    """
    compute = jax.jit(compute)
    value = seen[(0,) * seen.ndim]
    always = (value >= 0) | ~(value > 0)  # Also for NaN, but the compiler cannot tell.
    like = jax.eval_shape(compute)
    return lax.platform_dependent(
        cpu=lambda: lax.cond(always, compute, lambda: jnp.zeros_like(like)), default=compute
    )


def pad_to(x: Maps, before: int, rows: int, cols: int, fill: float = 0.0) -> Maps:
    """Pads the top and left by `before`, then pads or trims the far sides to the given size."""
    pads = [(before, rows - x.shape[0] - before, 0), (before, cols - x.shape[1] - before, 0)]
    return lax.pad(x, jnp.array(fill, x.dtype), [*pads, (0, 0, 0), (0, 0, 0)])


def taps(x: Maps, size: int, stride: int, padding: int, fill: float = 0.0) -> list[Maps]:
    """What each tap of a square kernel reads for every output, row by row.

    A phase holds the positions that are a whole number of strides apart. Each tap reads a shifted
    phase, so the gradient needs no scatter.
    """
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[:2])
    down, across = (math.ceil(length / stride) for length in x.shape[:2])
    x = pad_to(x, 0, down * stride, across * stride, fill)
    lines = jnp.unstack(x.reshape(down, stride, across, stride, *x.shape[2:]), axis=1)
    phases = [jnp.unstack(line, axis=2) for line in lines]
    places = [divmod(tap - padding, stride) for tap in range(size)]
    shifted = []
    for (i, row_phase), (j, col_phase) in itertools.product(places, repeat=2):
        pads = [(-i, rows - down + i, 0), (-j, cols - across + j, 0), (0, 0, 0), (0, 0, 0)]
        shifted.append(lax.pad(phases[row_phase][col_phase], jnp.array(fill, x.dtype), pads))
    return shifted
