from functools import partial

import jax
import numpy as np
import pytest
from scipy import ndimage

from patch3d.core.kernels.texture_filter import filter_by_channel, filter_by_rows
from patch3d.core.texels import plain_filter
from patch3d.core.warp import from_unit_square, project, resample

TEXTURE = np.random.default_rng(0).random((12, 9, 2), np.float32)
SLANTED = np.array([[1.1, 0.3, -2], [-0.2, 2.4, -3], [0.03, 0.02, 1]], np.float32)


def test_the_unit_squares_corners_go_where_they_are_sent():
    corners = np.array([[1, 2], [9, 1], [7, 8], [2, 6]], np.float32)
    mapped = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ from_unit_square(corners).T
    np.testing.assert_allclose(mapped[:, :2] / mapped[:, 2:], corners, atol=1e-5)


def test_resampling_is_scipys_interpolation():
    y, x = np.indices(TEXTURE.shape[:2]) + 0.5
    u, v, weight = np.tensordot(SLANTED, [x, y, np.ones_like(x)], 1)
    places = [v / weight - 0.5, u / weight - 0.5]
    expected = ndimage.map_coordinates(TEXTURE[..., 0], places, order=1, mode="nearest")
    np.testing.assert_allclose(jax.jit(resample)(TEXTURE, SLANTED)[..., 0], expected, atol=1e-5)


@partial(jax.jit, static_argnums=0)
def color_and_gradient(texture_filter, texture, matrix):
    def color_of(texture):
        return project(texture, matrix, (9, 11), texture_filter=texture_filter)[0]

    color, pullback = jax.vjp(color_of, texture)
    return color, *pullback(color)


@pytest.mark.parametrize("tuned_filter", [filter_by_channel, filter_by_rows])
def test_a_tuned_filter_equals_the_plain_one_in_values_and_gradients(tuned_filter):
    expected = color_and_gradient(plain_filter, TEXTURE, SLANTED)
    results = color_and_gradient(tuned_filter, TEXTURE, SLANTED)
    for result, plain in zip(results, expected, strict=True):
        assert plain.max() > 0.3
        np.testing.assert_allclose(result, plain, atol=1e-5)
