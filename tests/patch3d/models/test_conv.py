import jax
import numpy as np
import pytest
from jax import lax

from patch3d.models.conv import conv
from patch3d.models.pool import max_pool


def assert_same_with_gradients(ours, oracle, *inputs):
    expected, pullback = jax.vjp(oracle, *inputs)
    weights = np.random.default_rng(1).standard_normal(expected.shape, np.float32)

    @jax.jit
    def run(*inputs):
        value, pullback = jax.vjp(ours, *inputs)
        return value, *pullback(weights)

    for got, want in zip(run(*inputs), (expected, *pullback(weights)), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * np.abs(want).max())


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((2, 9, 8, 5), 1, 2, 0),
        ((2, 17, 20, 3), 7, 2, 3),  # a stem
        ((2, 18, 15, 3), 5, 2, 0),
        ((2, 9, 10, 8), 3, 2, 1),  # narrow
        ((2, 5, 6, 64), 3, 2, 1),  # wide
        ((2, 1, 2, 64), 3, 1, 1),  # taps that read only padding
        ((8, 11, 12, 64), 3, 1, 1),  # Winograd, tiles of 4
        ((16, 8, 7, 64), 3, 1, 0),  # Winograd, tiles of 3
    ],
)
def test_convolution_and_both_gradients_match_xla(shape, size, stride, padding):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[-1], 6), np.float32)

    def xla(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        pads = [(padding, padding)] * 2
        return lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layout)

    assert_same_with_gradients(lambda x, k: conv(x, k, stride, padding), xla, x, kernel)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (3, 2, 0), (2, 2, 0)])
def test_max_pool_matches_xla_even_on_ties(size, stride, padding):
    x = np.random.default_rng(0).integers(-3, 2, (2, 9, 8, 4)).astype(np.float32)

    def xla(x):
        pads = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
        return lax.reduce_window(
            x, -np.inf, lax.max, (1, size, size, 1), (1, stride, stride, 1), pads
        )

    assert_same_with_gradients(lambda x: max_pool(x, size, stride, padding), xla, x)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_the_native_convolution_and_its_gradient(platform):
    gradient = jax.jit(jax.grad(lambda x, k: (conv(x, k, 1, 1) ** 2).sum(), (0, 1)))
    traced = gradient.trace(np.ones((8, 12, 12, 64), "f"), np.ones((3, 3, 64, 8), "f"))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert program.count("stablehlo.convolution") == 3
    assert "dot_general" not in program
