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

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # With infinity; more would lose too much precision.


class Axis(NamedTuple):
    """How to convolve along one axis: in tiles of `tile` outputs."""

    length: int
    size: int
    stride: int
    padding: int
    tile: int

    @property
    def outputs(self) -> int:
        return output_size(*self[:4])

    @property
    def tiles(self) -> int:
        return math.ceil(self.outputs / self.tile)

    @property
    def points(self) -> int:
        return len(_matrices(self)[1])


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
def _matrices(axis: Axis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From inputs to (point, tile), from taps to points, and from outputs to (point, tile)."""
    length, size, stride, padding, tile = axis
    starts, parts = tile * np.arange(axis.tiles)[:, None], []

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
            to_outputs, read = to_outputs[:, ::-1], read[:, inside]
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
    return inputs.reshape(-1, length), kernel, outputs.reshape(-1, axis.outputs)


def _along_both(down: np.ndarray, across: np.ndarray, x: Array) -> Array:
    """Applies a matrix to each of the two leading axes."""
    if max(down.shape) * max(across.shape) <= 25:
        flat = _mapped(np.kron(down, across), x.reshape(down.shape[1] * across.shape[1], -1))
        return flat.reshape(len(down), len(across), -1)
    x = _mapped(down, x.reshape(down.shape[1], -1)).reshape(len(down), across.shape[1], -1)
    return _mapped(np.broadcast_to(across, (len(down), *across.shape)), x)


def _mapped(matrix: np.ndarray, x: Array) -> Array:
    """`matrix @ x`. Its gradient gets the transpose as a constant, for XLA's faster kernel."""

    @jax.custom_vjp
    def product(x: Array) -> Array:
        return jnp.asarray(matrix, x.dtype) @ x

    product.defvjp(lambda x: (product(x), None), lambda _, dy: (_mapped(matrix.mT, dy),))
    return product(x)


def _transformed(kernel: Kernel, down: Axis, across: Axis, repeats: int) -> Array:
    """The weights at each point. As one product, XLA moves even the repeating out of loops."""
    both = np.kron(_matrices(down)[1].repeat(repeats, 0), _matrices(across)[1])
    flat = jnp.asarray(both, kernel.dtype) @ kernel.reshape(both.shape[1], -1)
    return flat.reshape(down.points, repeats, across.points, *kernel.shape[2:])


def winograd(x: Maps, kernel: Kernel, down: Axis, across: Axis) -> Maps:
    (rows_in, _, rows_out), (cols_in, _, cols_out) = _matrices(down), _matrices(across)
    n, (channels, features) = x.shape[2], kernel.shape[2:]
    shape = (down.points, down.tiles, across.points, across.tiles * n, channels)
    points = _along_both(rows_in, cols_in, x).reshape(shape)
    # Repeating small weights is cheaper than reordering the maps.
    if down.tiles == 1 or features <= 2 * shape[3]:
        products = points @ _transformed(kernel, down, across, down.tiles)
    else:
        weights = _transformed(kernel, down, across, 1)[:, 0]
        grouped = points.swapaxes(1, 2).reshape(*weights.shape[:2], -1, channels) @ weights
        products = grouped.reshape(*weights.shape[:2], down.tiles, -1).swapaxes(1, 2)
    y = _along_both(rows_out.T, cols_out.T, products)
    return y.reshape(down.outputs, across.outputs, n, features)
