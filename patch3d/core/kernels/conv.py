"""Convolution: XLA's own on accelerators, and matrix products on a CPU."""

from functools import partial, reduce

import jax
import jax.numpy as jnp

from patch3d.core.kernels.cpu_conv import cpu_conv, tap_by_tap
from patch3d.core.kernels.maps import Kernel, Maps, by_platform, taps, unfused
from patch3d.core.kernels.plain import plain_conv


@partial(jax.jit, static_argnames=("stride", "padding", "direct"))
def conv(x: Maps, kernel: Kernel, stride: int, padding: int, direct: bool = False) -> Maps:
    """`plain_conv`, by the fastest method for the device and the shapes.

    With `direct`, each output is a sum of the plain products, whose rounding has a simple bound.
    An accelerator's own convolution may use Winograd's method or an FFT, so it gives way to
    matrix products. That happens only under the matmul precision `float32`: below it the
    operands are rounded, and the bound is lost in any case.
    """
    unrounded = jax.config.values["jax_default_matmul_precision"] in ("float32", "highest")
    accelerated = tap_by_tap if direct and unrounded else plain_conv
    return by_platform(
        x,
        cpu=lambda x: cpu_conv(x, kernel, stride, padding, direct),
        default=lambda x: accelerated(x, kernel, stride, padding),
    )


@partial(jax.jit, static_argnames=("stride", "padding"))
def depthwise(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """As `conv`, with one filter for each channel: shifted sums, which fuse on every device."""
    size = kernel.shape[0]

    def sums(x: Maps) -> Maps:
        shifted = taps(x, size, stride, padding)
        return reduce(jnp.add, map(jnp.multiply, shifted, kernel.reshape(size**2, -1)))

    return by_platform(x, cpu=lambda x: unfused(lambda: sums(x), x), default=sums)
