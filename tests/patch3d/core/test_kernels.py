import itertools
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax
from scipy import ndimage

from patch3d import Classifier
from patch3d.core.kernels.conv import conv
from patch3d.core.kernels.plain import plain_conv, plain_max_pool
from patch3d.core.kernels.pool import max_pool
from patch3d.core.kernels.winograd import _matrices, axes, winograd

pytestmark = pytest.mark.usefixtures("quick_compiling")


def assert_same_with_gradients(ours, oracle, *inputs):
    shape = jax.eval_shape(oracle, *inputs).shape
    weights = np.random.default_rng(1).standard_normal(shape, np.float32)

    def with_gradients(function, inputs):
        value, pullback = jax.vjp(function, *inputs)
        return value, *pullback(weights)

    both = jax.jit(lambda inputs: (with_gradients(ours, inputs), with_gradients(oracle, inputs)))
    for got, want in zip(*both(inputs), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


def xla_conv(stride, padding, x, kernel):
    return plain_conv(x, kernel, stride, padding)


def test_the_plain_definitions_are_scipys():
    rng = np.random.default_rng(0)
    image = rng.standard_normal((7, 8), np.float32)
    kernel = rng.standard_normal((3, 3), np.float32)
    maps = image[:, :, None, None]
    convolved = plain_conv(maps, kernel[:, :, None, None], stride=2, padding=1)
    expected = ndimage.correlate(image, kernel, mode="constant")[::2, ::2]
    np.testing.assert_allclose(np.squeeze(convolved), expected, atol=1e-5)
    pooled = plain_max_pool(maps, size=3, stride=2, padding=1)
    expected = ndimage.maximum_filter(image, 3, mode="constant", cval=-np.inf)[::2, ::2]
    np.testing.assert_array_equal(np.squeeze(pooled), expected)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((9, 8, 2, 5), 1, 2, 0),
        ((17, 20, 2, 3), 7, 2, 3),  # a stem
        ((18, 15, 2, 3), 5, 2, 0),
        ((9, 14, 2, 3), 3, 1, 1),
        ((23, 19, 1, 1), 11, 4, 2),
        ((13, 12, 2, 4), 2, 3, 0),  # a stride that skips pixels
        ((9, 10, 2, 8), 3, 2, 1),  # narrow
        ((5, 6, 2, 64), 3, 2, 1),  # wide
        ((1, 2, 2, 64), 3, 1, 1),  # taps that read only padding
        ((3, 2, 2, 64), 9, 1, 4),
        ((11, 12, 8, 64), 3, 1, 1),
        ((8, 7, 16, 64), 3, 1, 0),
    ],
)
def test_convolution_and_both_gradients_match_xla(shape, size, stride, padding):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[-1], 6), np.float32)
    oracle = partial(xla_conv, stride, padding)
    assert_same_with_gradients(lambda x, k: conv(x, k, stride, padding), oracle, x, kernel)


def test_every_winograd_scheme_is_the_convolution():
    for length, size, stride, padding in itertools.product(range(1, 20), (3, 5), (1, 2), (0, 1, 2)):
        for axis in axes(length, size, stride, padding) if length + 2 * padding >= size else ():
            inputs, taps, outputs = _matrices(axis)
            tensor = np.einsum("pi,pj,pl->ijl", outputs, taps.repeat(axis.tiles, 0), inputs)
            i, j, read = np.indices(tensor.shape)
            np.testing.assert_allclose(tensor, read == i * stride + j - padding, atol=1e-12)


@pytest.mark.parametrize(("shape", "stride"), [((12, 6), 1), ((2, 3), 1), ((13, 16), 2)])
def test_winograds_largest_tiles_keep_float32_precision(shape, stride):
    rng, plan = np.random.default_rng(0), [axes(length, 3, stride, 1)[-1] for length in shape]
    x, kernel = (rng.standard_normal(s, np.float32) for s in [(*shape, 1, 16), (3, 3, 16, 9)])
    assert_same_with_gradients(
        lambda x, k: winograd(x, k, *plan),
        partial(xla_conv, stride, 1),
        x,
        kernel,
    )


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, 1), (3, 2, 0), (2, 2, 0), (3, 1, 1)]
)
def test_max_pool_matches_xla_even_on_ties(size, stride, padding):
    x = np.random.default_rng(0).integers(-3, 2, (9, 8, 2, 4)).astype(np.float32)

    xla = partial(plain_max_pool, size=size, stride=stride, padding=padding)
    assert_same_with_gradients(lambda x: max_pool(x, size, stride, padding), xla, x)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_the_native_convolution_and_its_gradient(platform):
    gradient = jax.jit(jax.grad(lambda x, k: (conv(x, k, 1, 1) ** 2).sum(), (0, 1)))
    traced = gradient.trace(np.ones((12, 12, 8, 64), "f"), np.ones((3, 3, 64, 8), "f"))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert program.count("stablehlo.convolution") == 3
    assert "dot_general" not in program
    assert "bf16" not in program
    with jax.default_matmul_precision("bfloat16"):
        traced = gradient.trace(np.ones((12, 12, 8, 64), "f"), np.ones((3, 3, 64, 8), "f"))
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
    assert sum("stablehlo.convolution" in line and "bf16" in line for line in lines) == 3


def test_a_users_function_keeps_its_values_and_loses_xlas_slow_operations():
    rng = np.random.default_rng(0)
    first, second, each, oblong = (
        rng.standard_normal(shape, np.float32)
        for shape in [(4, 4, 3, 5), (5, 5, 3, 3), (5, 1, 3, 3), (5, 5, 1, 3)]
    )

    def function(x):
        layout = ("NHWC", "HWIO", "NCHW")
        x = lax.conv_general_dilated(x, first, (2, 2), "SAME", dimension_numbers=layout)
        x = lax.scan(
            lambda x, _: (jax.nn.relu(lax.conv(x, second, (1, 1), "SAME")), 0), x, length=2
        )[0]
        x = jax.jit(
            partial(lax.conv_general_dilated, feature_group_count=5), static_argnums=(2, 3)
        )(x, each, (1, 1), "VALID")
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        return lax.conv(x, oblong, (1, 1), "SAME").mean((2, 3))

    classifier, x = Classifier.from_function(function, 5), rng.random((2, 16, 17, 3), np.float32)
    assert_same_with_gradients(classifier.outputs, function, x)
    program = jax.jit(jax.grad(lambda x: classifier.outputs(x).sum())).lower(x).as_text()
    assert program.count("stablehlo.convolution") == 1  # The oblong kernel's gradient.
    assert "select_and_scatter" not in program
