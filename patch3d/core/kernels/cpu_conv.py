"""Convolution as matrix products, for a CPU. Every method here computes `plain_conv`.

XLA's CPU kernels are slow on small maps and in every gradient, while its matrix product runs
near the machine's peak. The gradients of these methods are matrix products too.
"""

import itertools
import math
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from patch3d.core.kernels.maps import Kernel, Maps, output_size, pad_to, taps, unfused
from patch3d.core.kernels.winograd import Axis, axes, winograd

_FEW_CHANNELS = 4  # Up to this many, as in an image, pixels are moved in square blocks.
_LEAST_BLOCK = 4  # The side of such a block, in pixels.
_MANY_CHANNELS = 64  # From this many, one tap is a large enough matrix product.
# The choice of method counts multiplications, and these other costs in the same unit:
_PACKING_COST = 20  # Of reading one weight for a matrix product.
_PASS_COST = 12  # Of reading or writing one value of a map.


def cpu_conv(x: Maps, kernel: Kernel, stride: int, padding: int, direct: bool) -> Maps:
    """Chooses the method by the shapes. `direct` rules out Winograd's."""
    size, _, channels, _ = kernel.shape
    if size == 1 and padding == 0:
        return _dot(x[::stride, ::stride], kernel[0, 0])
    if channels <= _FEW_CHANNELS and size > 1:
        return _in_blocks(x, kernel, stride, padding)
    if channels < _MANY_CHANNELS:
        return _unfolded(x, kernel, stride, padding)
    if size == 3 and not direct:
        plan = _winograd_plan(x.shape, kernel.shape, stride, padding)
        if plan is not None:
            return winograd(x, kernel, plan.down, plan.across)
    return tap_by_tap(x, kernel, stride, padding)


class _Plan(NamedTuple):
    down: Axis
    across: Axis


def _winograd_plan(
    shape: tuple[int, ...], kernel_shape: tuple[int, ...], stride: int, padding: int
) -> _Plan | None:
    """The cheapest way to use Winograd's method, if it beats one product for each tap."""
    height, width, images, channels = shape
    size, _, _, features = kernel_shape

    def mapping_cost(first: int, second: int) -> int:
        """Of mapping one line of values from one of these lengths to the other."""
        return first * (second + 2 * _PASS_COST)

    def cost(plan: _Plan) -> float:
        down, across = plan
        rows = down.points * down.tiles
        cols = across.points * across.tiles
        products = rows * cols * images + _PACKING_COST * down.points * across.points
        to_points = rows * (mapping_cost(width, height) + mapping_cost(cols, width))
        to_outputs = down.outputs * mapping_cost(cols, across.outputs)
        to_outputs += cols * mapping_cost(rows, down.outputs)
        mappings = images * (channels * to_points + features * to_outputs)
        return products * channels * features + mappings

    plans = [
        _Plan(down, across)
        for down in axes(height, size, stride, padding)
        for across in axes(width, size, stride, padding)
    ]
    best = min(plans, key=cost)
    reads = images * math.prod(size * axis.outputs - padding * (3 - stride) for axis in best)
    products = (reads + _PACKING_COST * size**2) * channels * features
    copies = 2 * _PASS_COST * reads * (channels + features)
    return best if cost(best) < products + copies else None


def _dot(x: Maps, matrix: Float[Array | np.ndarray, "c o"]) -> Maps:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _in_blocks(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """For few channels: one product gives a square tile of outputs from all that the tile reads.

    The input is cut into blocks, one for each tile. A tile also reads from the following blocks.
    """
    size, _, channels, features = kernel.shape
    rows, cols = (output_size(length, size, stride, padding) for length in x.shape[:2])
    tile = math.ceil(_LEAST_BLOCK / stride)  # Its side, in outputs.
    block = tile * stride  # Its side, in inputs.
    reach = size + (tile - 1) * stride  # The side of what a tile reads.
    blocks_read = math.ceil(reach / block)
    tiles_down = math.ceil(rows / tile)
    tiles_across = math.ceil(cols / tile)

    blocks_down = tiles_down + blocks_read - 1
    blocks_across = tiles_across + blocks_read - 1
    x = pad_to(x, padding, blocks_down * block, blocks_across * block)
    x = x.reshape(blocks_down, block, blocks_across, block, -1, channels)
    images = x.shape[4]
    x = x.transpose(0, 2, 4, 1, 3, 5).reshape(blocks_down, blocks_across, images, -1)
    # Products pick the pixels, or XLA would fuse that into a loop over three channels.
    identity = np.eye(block**2 * channels, dtype=x.dtype)
    blocks = _dot(x, identity)

    tile_kernel = _tile_kernel(kernel, stride, block, reach)
    inputs = []
    weights = []
    for i, j in itertools.product(range(blocks_read), repeat=2):
        part = tile_kernel[i * block : (i + 1) * block, j * block : (j + 1) * block]
        height, width = part.shape[:2]
        picks = identity.reshape(-1, block, block, channels)[:, :height, :width]
        is_whole = picks.size == identity.size
        pixels = blocks if is_whole else _dot(blocks, picks.reshape(len(picks), -1))
        inputs.append(pixels[i : i + tiles_down, j : j + tiles_across])
        weights.append(part.reshape(-1, part.shape[-1]))
    fields = jnp.concatenate(inputs, -1)
    matrix = jnp.concatenate(weights)

    tiled_shape = (tiles_down, tiles_across, images, tile, tile, features)
    tiles = unfused(lambda: _dot(fields, matrix).reshape(tiled_shape), blocks)
    y = tiles.transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(tiles_down * tile, tiles_across * tile, images, features)[:rows, :cols]


def _tile_kernel(kernel: Kernel, stride: int, block: int, reach: int) -> Kernel:
    """The kernel moved to each output of a tile, with the copies side by side as features."""
    spare = reach - len(kernel)
    shifted = [
        jnp.pad(kernel, [(i, spare - i), (j, spare - j), (0, 0), (0, 0)])
        for i, j in itertools.product(range(0, block, stride), repeat=2)
    ]
    return jnp.concatenate(shifted, -1)


def _unfolded(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """One product with every output's receptive field laid out in a row."""
    shifted = taps(x, kernel.shape[0], stride, padding)
    return _dot(jnp.concatenate(shifted, -1), kernel.reshape(-1, kernel.shape[-1]))


class _Span(NamedTuple):
    """What one tap reads along one axis, and how many outputs at each end it does not reach."""

    tap: int
    inputs: slice
    missed: tuple[int, int]


def _spans(length: int, size: int, stride: int, padding: int) -> list[_Span]:
    count = output_size(length, size, stride, padding)
    spans = []
    for tap in range(size):
        shift = tap - padding
        outputs = [i for i in range(count) if 0 <= i * stride + shift < length]
        if outputs:
            first, last = outputs[0], outputs[-1]
            inputs = slice(first * stride + shift, last * stride + shift + 1, stride)
            spans.append(_Span(tap, inputs, missed=(first, count - 1 - last)))
    return spans


def tap_by_tap(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """One product for each kernel tap, leaving out the outputs where it reads padding."""

    def term(down: _Span, across: _Span) -> Maps:
        product = _dot(x[down.inputs, across.inputs], _hoisted(kernel[down.tap, across.tap]))
        return jnp.pad(product, [down.missed, across.missed, (0, 0), (0, 0)])

    rows, cols = (_spans(length, len(kernel), stride, padding) for length in x.shape[:2])
    return reduce(jnp.add, (term(down, across) for down in rows for across in cols))


def _hoisted(weights: Array) -> Array:
    """The same values. XLA moves this out of a loop, where it would leave a bare slice."""
    exact = jnp.finfo(weights.dtype)
    return lax.reduce_precision(weights, exact.nexp, exact.nmant)
