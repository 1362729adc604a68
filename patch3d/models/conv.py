"""Convolution: XLA's own on accelerators, matrix products on a CPU.

XLA's CPU kernels are slow on small maps and in every gradient, while its matrix
product runs near the machine's peak. The rewrites here are plain JAX, so their
gradients are matrix products too.
"""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from patch3d.models.maps import Kernel, Maps, output_size, pad_to
from patch3d.models.winograd import winograd

_TILES = (3, 4)  # Winograd's output tiles; larger ones lose too much float32 precision.
_MIN_TILES = 64  # With fewer, transforming the kernel costs more than it saves.
_WIDE = 64  # From this many channels, one tap is a large enough matrix product.


@partial(jax.jit, static_argnames=("stride", "padding"))
def conv(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Cross-correlates channels-last maps, zero-padded equally on every side."""
    return lax.platform_dependent(
        x,
        kernel,
        cpu=partial(_conv_cpu, stride=stride, padding=padding),
        default=partial(
            lax.conv_general_dilated,
            window_strides=(stride, stride),
            padding=[(padding, padding)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        ),
    )


@partial(jax.jit, static_argnames=("stride", "padding"))
def depthwise(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """As `conv`, with one filter for each channel: shifted sums, which fuse on every device."""
    size = kernel.shape[0]
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[1:3])
    taps = _taps(x, size, stride, padding, rows, cols)
    return reduce(jnp.add, map(jnp.multiply, taps, kernel.reshape(size**2, -1)))


def _taps(x: Maps, size: int, stride: int, padding: int, rows: int, cols: int) -> list[Maps]:
    """What each tap of a kernel reads, in row-major order."""
    x = pad_to(x, padding, (rows - 1) * stride + size, (cols - 1) * stride + size)
    return [
        x[:, i : i + (rows - 1) * stride + 1 : stride, j : j + (cols - 1) * stride + 1 : stride]
        for i, j in itertools.product(range(size), repeat=2)
    ]


def _conv_cpu(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    size, _, channels, _ = kernel.shape
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[1:3])
    if size == 1 and padding == 0:
        return _dot(x[:, ::stride, ::stride], kernel[0, 0])
    if channels < _WIDE:
        return _unfolded(x, kernel, stride, padding, rows, cols)
    if (size, stride) == (3, 1):

        def tiles(tile: int) -> int:
            return math.ceil(rows / tile) * math.ceil(cols / tile)

        products, tile = min((tiles(tile) * (tile + 2) ** 2, tile) for tile in _TILES)
        direct = (3 * rows - 2 * padding) * (3 * cols - 2 * padding)
        if len(x) * tiles(tile) >= _MIN_TILES and products < 0.6 * direct:
            return _by_winograd(x, kernel, padding, tile)
    return _tap_by_tap(x, kernel, stride, padding, rows, cols)


def _dot(x: Maps, matrix: Float[Array, "c o"]) -> Maps:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _space_to_depth(x: Maps, block: int) -> Maps:
    n, h, w, _ = x.shape
    x = x.reshape(n, h // block, block, w // block, -1)
    return x.swapaxes(2, 3).reshape(n, h // block, w // block, -1)


def _unfolded(x: Maps, kernel: Kernel, stride: int, padding: int, rows: int, cols: int) -> Maps:
    """One product with every output's receptive field laid out in a row."""
    size = kernel.shape[0]
    if size > 3 and stride > 1:
        # A stem has few channels: moving the stride into them makes the copies long.
        size = math.ceil(size / stride)
        x = pad_to(x, padding, (rows + size - 1) * stride, (cols + size - 1) * stride)
        x = _space_to_depth(x, stride)
        flat = kernel.reshape(1, *kernel.shape[:2], -1)
        flat = _space_to_depth(pad_to(flat, 0, size * stride, size * stride), stride)
        kernel, stride, padding = flat.reshape(size, size, -1, kernel.shape[-1]), 1, 0
    taps = _taps(x, size, stride, padding, rows, cols)
    return _dot(jnp.concatenate(taps, -1), kernel.reshape(-1, kernel.shape[-1]))


def _tap_by_tap(x: Maps, kernel: Kernel, stride: int, padding: int, rows: int, cols: int) -> Maps:
    """One product for each kernel tap, leaving out the outputs where it reads padding."""

    def reach(length: int, count: int) -> list[tuple[int, slice, tuple[int, int]]]:
        spans = []
        for tap in range(kernel.shape[0]):
            shift = tap - padding
            outputs = [i for i in range(count) if 0 <= i * stride + shift < length]
            if outputs:
                first, last = outputs[0], outputs[-1]
                inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
                spans.append((tap, inputs, (first, count - 1 - last)))
        return spans

    terms = (
        jnp.pad(_dot(x[:, down, across], kernel[i, j]), [(0, 0), row_pad, col_pad, (0, 0)])
        for i, down, row_pad in reach(x.shape[1], rows)
        for j, across, col_pad in reach(x.shape[2], cols)
    )
    return reduce(jnp.add, terms)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _by_winograd(x: Maps, kernel: Kernel, padding: int, tile: int) -> Maps:
    return winograd(x, kernel, padding, tile)


def _winograd_backward(
    padding: int, tile: int, inputs: tuple[Maps, Kernel], dy: Maps
) -> tuple[Maps, Kernel]:
    """The input gradient is a convolution too; transposing the tiling would be far slower."""
    x, kernel = inputs
    _, pullback = jax.vjp(lambda k: _tap_by_tap(x, k, 1, padding, *dy.shape[1:3]), kernel)
    return winograd(dy, kernel, 2 - padding, tile, transposed=True), pullback(dy)[0]


_by_winograd.defvjp(lambda x, k, *shape: (winograd(x, k, *shape), (x, k)), _winograd_backward)
