"""Convolution: XLA's own on accelerators, matrix products on a CPU.

XLA's CPU kernels are slow on small maps and in every gradient, while its matrix
product runs near the machine's peak. The gradients of these are matrix products too.
"""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from patch3d.core.kernels.maps import Kernel, Maps, by_platform, output_size, pad_to, taps, unfused
from patch3d.core.kernels.winograd import Axis, axes, winograd

_FEW, _BLOCK = 4, 4  # So few channels are moved in squares of at least this side.
_WIDE = 64  # From this many channels, one tap is a large enough matrix product.
# The choice of method counts multiplications, and these other costs in the same unit:
_PACKING = 20  # Of reading one weight for a matrix product.
_PASS = 12  # Of reading or writing one value of a map.


@partial(jax.jit, static_argnames=("stride", "padding", "direct"))
def conv(x: Maps, kernel: Kernel, stride: int, padding: int, direct: bool = False) -> Maps:
    """Cross-correlates maps, zero-padded equally on every side.

    With `direct`, each output is a sum of the plain products, whose rounding has a simple bound.
    An accelerator's own convolution may use Winograd's method or an FFT, so it gives way to
    matrix products. That happens only under the matmul precision `float32`: below it the
    operands are rounded, and the bound is lost in any case.
    """
    unrounded = jax.config.values["jax_default_matmul_precision"] in ("float32", "highest")
    accelerated = _tap_by_tap if direct and unrounded else _conv_native
    return by_platform(
        x,
        cpu=lambda x: _conv_cpu(x, kernel, stride, padding, direct),
        default=lambda x: accelerated(x, kernel, stride, padding),
    )


def _conv_native(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Under JAX's matmul precision `bfloat16`, which alone means TF32 on a GPU, really in that."""
    mixed = jax.config.values["jax_default_matmul_precision"] == "bfloat16"
    left, right = (part.astype(jnp.bfloat16) if mixed else part for part in (x, kernel))
    pads, layout = [(padding, padding)] * 2, ("HWNC", "HWIO", "HWNC")
    y = lax.conv_general_dilated(left, right, (stride, stride), pads, dimension_numbers=layout)
    return y.astype(x.dtype)


@partial(jax.jit, static_argnames=("stride", "padding"))
def depthwise(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """As `conv`, with one filter for each channel: shifted sums, which fuse on every device."""
    size = kernel.shape[0]

    def sums(x: Maps) -> Maps:
        read = taps(x, size, stride, padding)
        return reduce(jnp.add, map(jnp.multiply, read, kernel.reshape(size**2, -1)))

    return by_platform(x, cpu=lambda x: unfused(lambda: sums(x), x), default=sums)


def _conv_cpu(x: Maps, kernel: Kernel, stride: int, padding: int, direct: bool) -> Maps:
    size, _, channels, _ = kernel.shape
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[:2])
    if size == 1 and padding == 0:
        return _dot(x[::stride, ::stride], kernel[0, 0])
    if channels <= _FEW and size > 1:
        return _stem(x, kernel, stride, padding, rows, cols)
    if channels < _WIDE:
        return _unfolded(x, kernel, stride, padding)
    if size == 3 and not direct and (plan := _plan(x.shape, kernel.shape, stride, padding)):
        return winograd(x, kernel, *plan)
    return _tap_by_tap(x, kernel, stride, padding)


def _plan(
    shape: tuple[int, ...], kernel: tuple[int, ...], stride: int, padding: int
) -> tuple[Axis, ...] | None:
    """The cheapest way to use Winograd's method, if it beats one product for each tap."""
    (height, width, n, channels), (size, _, _, features) = shape, kernel

    def mapping(first: int, second: int) -> int:
        return first * (second + 2 * _PASS)

    def cost(plan: tuple[Axis, ...]) -> float:
        down, across = plan
        rows, cols = (axis.points * axis.tiles for axis in plan)
        products = rows * cols * n + _PACKING * down.points * across.points
        into = rows * (mapping(width, height) + mapping(cols, width))
        back = down.outputs * mapping(cols, across.outputs) + cols * mapping(rows, down.outputs)
        return products * channels * features + n * (channels * into + features * back)

    best = min(
        itertools.product(*(axes(side, size, stride, padding) for side in shape[:2])), key=cost
    )
    reads = n * math.prod(size * axis.outputs - padding * (3 - stride) for axis in best)
    products, copies = reads + _PACKING * size**2, 2 * _PASS * reads
    direct = products * channels * features + copies * (channels + features)
    return best if cost(best) < direct else None


def _dot(x: Maps, matrix: Float[Array | np.ndarray, "c o"]) -> Maps:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _stem(x: Maps, kernel: Kernel, stride: int, padding: int, rows: int, cols: int) -> Maps:
    """One product for tiles of outputs, whose receptive fields share most of their few channels."""
    size, _, channels, features = kernel.shape
    tile = math.ceil(_BLOCK / stride)
    block, reach = tile * stride, size + (tile - 1) * stride
    down, across, blocks = math.ceil(rows / tile), math.ceil(cols / tile), math.ceil(reach / block)
    x = pad_to(x, padding, (down + blocks - 1) * block, (across + blocks - 1) * block)
    x = x.reshape(down + blocks - 1, block, across + blocks - 1, block, -1, channels)
    # Products pick the pixels, or XLA would fuse that into a loop over three channels.
    identity = np.eye(block**2 * channels, dtype=x.dtype)
    x = _dot(x.transpose(0, 2, 4, 1, 3, 5).reshape(*x.shape[:5:2], -1), identity)
    shifted = [
        jnp.pad(kernel, [(i, reach - size - i), (j, reach - size - j), (0, 0), (0, 0)])
        for i, j in itertools.product(range(0, block, stride), repeat=2)
    ]
    shared, parts, weights = jnp.concatenate(shifted, -1), [], []
    for i, j in itertools.product(range(blocks), repeat=2):
        own = shared[i * block : (i + 1) * block, j * block : (j + 1) * block]
        picks = identity.reshape(-1, block, block, channels)[:, : len(own), : own.shape[1]]
        part = x if picks.size == identity.size else _dot(x, picks.reshape(len(picks), -1))
        parts.append(part[i : i + down, j : j + across])
        weights.append(own.reshape(-1, own.shape[-1]))
    fields, matrix = jnp.concatenate(parts, -1), jnp.concatenate(weights)
    y = unfused(lambda: _dot(fields, matrix).reshape(down, across, -1, tile, tile, features), x)
    y = y.transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(down * tile, across * tile, -1, features)[:rows, :cols]


def _unfolded(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """One product with every output's receptive field laid out in a row."""
    read = taps(x, kernel.shape[0], stride, padding)
    return _dot(jnp.concatenate(read, -1), kernel.reshape(-1, kernel.shape[-1]))


def _once(weights: Array) -> Array:
    """The same values. XLA moves this out of a loop, where it would leave a bare slice."""
    exact = jnp.finfo(weights.dtype)
    return lax.reduce_precision(weights, exact.nexp, exact.nmant)


def _tap_by_tap(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """One product for each kernel tap, leaving out the outputs where it reads padding."""
    rows, cols = (output_size(length, len(kernel), stride, padding) for length in x.shape[:2])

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
        jnp.pad(_dot(x[down, across], _once(kernel[i, j])), [row_pad, col_pad, (0, 0), (0, 0)])
        for i, down, row_pad in reach(x.shape[0], rows)
        for j, across, col_pad in reach(x.shape[1], cols)
    )
    return reduce(jnp.add, terms)
