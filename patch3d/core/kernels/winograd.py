"""Convolution with fewer multiplications, by Toom and Cook's method (Lavin and Gray, 2016).

Along each axis, inputs and kernel are mapped to a few points, multiplied there, and mapped
back. Padding, stride and tiling all fold into those maps, so every step is a matrix product.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from patch3d.core.kernels.maps import Kernel, Maps, output_size
from patch3d.core.linear import linear_map

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # With infinity; more would lose too much precision.
_MOST_JOINED = 25  # Up to this many positions, both axes are mapped by one product.


class Axis(NamedTuple):
    """How to convolve along one axis: in tiles of `tile` outputs."""

    length: int
    size: int
    stride: int
    padding: int
    tile: int

    @property
    def outputs(self) -> int:
        return output_size(self.length, self.size, self.stride, self.padding)

    @property
    def tiles(self) -> int:
        return math.ceil(self.outputs / self.tile)

    @property
    def points(self) -> int:
        return len(_matrices(self).taps)


class _Matrices(NamedTuple):
    """One axis's maps: from inputs and from outputs to (point, tile), and from taps to points."""

    inputs: np.ndarray
    taps: np.ndarray
    outputs: np.ndarray


def axes(length: int, size: int, stride: int, padding: int) -> list[Axis]:
    """The ways worth trying: for each number of tiles, the smallest tile."""
    outputs = output_size(length, size, stride, padding)
    largest = len(_POINTS) + 2 - math.ceil(size / stride)
    tiles = {math.ceil(outputs / math.ceil(outputs / tile)) for tile in range(2, largest + 1)}
    return [Axis(length, size, stride, padding, tile) for tile in sorted(tiles)]


def _evaluation(points: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial of so many terms at the points, of which the last is infinity."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _product(first: int, second: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Matrices for which sum(a[i] b[j] c[i + j]) is the sum over points of (A a)(B b)(C c)."""
    points = first + second - 1
    if min(first, second) == 1:
        a, b = (np.eye(points) if count > 1 else np.ones((points, 1)) for count in (first, second))
        return a, b, np.eye(points)
    dual = np.linalg.inv(_evaluation(points, points)).T
    return _evaluation(points, first), _evaluation(points, second), dual


@functools.cache
def _matrices(axis: Axis) -> _Matrices:
    length, size, stride, padding, tile = axis
    starts = tile * np.arange(axis.tiles)[:, None]
    parts = []

    def picking(indices: np.ndarray, count: int) -> np.ndarray:
        return (indices[..., None] == np.arange(count)).astype(float)

    # The taps that lie a stride apart make a convolution of their own, at stride one.
    for first in range(min(stride, size)):
        taps = np.arange(first, size, stride)
        read = (starts + np.arange(tile + len(taps) - 1)) * stride + first - padding
        inside = np.flatnonzero(((read >= 0) & (read < length)).any(0))
        inside = np.arange(inside.min(initial=tile + size), inside.max(initial=0) + 1)
        if 0 < len(inside) < len(taps):  # A map smaller than the kernel swaps roles with it.
            to_outputs, to_inputs, to_taps = _product(tile, len(inside))
            to_outputs = to_outputs[:, ::-1]
            read = read[:, inside]
            taps = first + stride * (inside[0] + 1 - tile + np.arange(len(to_taps)))
        else:
            to_outputs, to_taps, to_inputs = _product(tile, len(taps))
        parts.append(
            (
                np.tensordot(to_inputs, picking(read, length), (1, 1)),
                to_taps @ picking(taps, size),
                np.tensordot(to_outputs, picking(starts + np.arange(tile), axis.outputs), (1, 1)),
            )
        )
    inputs, kernel, outputs = map(np.concatenate, zip(*parts, strict=True))
    return _Matrices(inputs.reshape(-1, length), kernel, outputs.reshape(-1, axis.outputs))


def _along_both(down: np.ndarray, across: np.ndarray, x: Array) -> Array:
    """Applies a matrix to each of the two leading axes."""
    if max(down.shape) * max(across.shape) <= _MOST_JOINED:
        flat = _mapped(np.kron(down, across), x.reshape(down.shape[1] * across.shape[1], -1))
        return flat.reshape(len(down), len(across), -1)
    x = _mapped(down, x.reshape(down.shape[1], -1)).reshape(len(down), across.shape[1], -1)
    return _mapped(np.broadcast_to(across, (len(down), *across.shape)), x)


def _mapped(matrix: np.ndarray, x: Array) -> Array:
    """`matrix @ x`. Its gradient gets the transpose as a constant, for XLA's faster kernel."""

    @jax.custom_jvp
    def product(x: Array) -> Array:
        return jnp.asarray(matrix, x.dtype) @ x

    @product.defjvp
    def product_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        transposed = functools.partial(_mapped, matrix.mT)
        return product(*primals), linear_map(*tangents, apply=product.fun, transposed=transposed)

    return product(x)


def _transformed(kernel: Kernel, down: Axis, across: Axis, repeats: int) -> Array:
    """The weights at each point. As one product, XLA moves even the repeating out of loops."""
    both = np.kron(_matrices(down).taps.repeat(repeats, 0), _matrices(across).taps)
    flat = jnp.asarray(both, kernel.dtype) @ kernel.reshape(both.shape[1], -1)
    return flat.reshape(down.points, repeats, across.points, *kernel.shape[2:])


def winograd(x: Maps, kernel: Kernel, down: Axis, across: Axis) -> Maps:
    """`plain_conv`, with the stride, padding and tiles of the two axes."""
    rows = _matrices(down)
    cols = _matrices(across)
    images = x.shape[2]
    channels, features = kernel.shape[2:]
    per_product = across.tiles * images
    points = _along_both(rows.inputs, cols.inputs, x)
    points = points.reshape(down.points, down.tiles, across.points, per_product, channels)
    # Repeating small weights is cheaper than reordering the maps.
    if down.tiles == 1 or features <= 2 * per_product:
        products = points @ _transformed(kernel, down, across, down.tiles)
    else:
        weights = _transformed(kernel, down, across, 1)[:, 0]
        grouped = points.swapaxes(1, 2).reshape(*weights.shape[:2], -1, channels) @ weights
        products = grouped.reshape(*weights.shape[:2], down.tiles, -1).swapaxes(1, 2)
    y = _along_both(rows.outputs.T, cols.outputs.T, products)
    return y.reshape(down.outputs, across.outputs, images, features)
