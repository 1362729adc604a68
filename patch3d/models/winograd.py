"""3x3 convolution with up to four times fewer multiplications (Lavin and Gray, 2016)."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from patch3d.models.maps import Kernel, Maps, output_size, pad_to

_POINTS = (0, 1, -1, 0.5, -2)  # Less rounding error than the usual 0, 1, -1, 2, -2.


def winograd(x: Maps, kernel: Kernel, padding: int, tile: int, transposed: bool = False) -> Maps:
    """Cross-correlates at stride 1, in output tiles of side `tile` (at most 4).

    With `transposed`, the kernel is flipped and maps its outputs to its inputs.
    Flipping is done by reversing the polynomials instead, so that both
    directions share one transformed kernel.
    """
    span, order = tile + 2, -1 if transposed else 1

    def evaluation(terms: int) -> np.ndarray:
        """Evaluates a polynomial at the points and at infinity."""
        powers = np.vander(_POINTS[: span - 1], terms, increasing=True)
        return np.vstack([powers, np.eye(terms)[-1]])

    def transform(matrix: np.ndarray, y: Array) -> Array:
        both_axes = jnp.asarray(np.kron(matrix, matrix), x.dtype)
        return both_axes @ y.reshape(both_axes.shape[1], -1)

    n, channels = len(x), x.shape[-1]
    rows, cols = (output_size(length, 3, 1, padding) for length in x.shape[1:3])
    down, across = math.ceil(rows / tile), math.ceil(cols / tile)
    x = pad_to(x, padding, (down + 1) * tile, (across + 1) * tile)
    x = x.reshape(n, down + 1, tile, across + 1, tile, channels)
    tiles = jnp.stack(
        [
            x[:, i // tile :, i % tile, j // tile :, j % tile][:, :down, :across]
            for i, j in itertools.product(range(span), repeat=2)
        ]
    )
    tiles = transform(np.linalg.inv(evaluation(span)[:, ::order]).T, tiles)
    products = jnp.einsum(
        "pto,pco->ptc" if transposed else "ptc,pco->pto",
        tiles.reshape(span**2, -1, channels),
        transform(evaluation(3), kernel).reshape(span**2, *kernel.shape[2:]),
    )
    y = transform(evaluation(tile)[:, ::order].T, products)
    y = y.reshape(tile, tile, n, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return y.reshape(n, down * tile, across * tile, -1)[:, :rows, :cols]
