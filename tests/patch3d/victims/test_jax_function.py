"""Users' JAX functions: their derivatives in both modes, and running them as written."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import patch3d
from patch3d.core.errors import InputError
from patch3d.core.kernels import cpu_conv
from patch3d.models.identity import model_record

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
IMAGES = RNG.random((8, 6, 6, 3), np.float32)
WIDEN = RNG.standard_normal((3, 64), np.float32)
KERNEL = RNG.standard_normal((3, 3, 64, 64), np.float32) / 24


def model(images):
    """Smooth, and wide enough for Winograd's method."""
    layout = ("NHWC", "HWIO", "NHWC")
    maps = lax.conv_general_dilated(
        jnp.tanh(images @ WIDEN), KERNEL, (1, 1), "SAME", dimension_numbers=layout
    )
    return jnp.tanh(maps).mean((1, 2))[:, :3]


def test_forward_mode_and_second_derivatives_pass_through_winograds_method():
    assert cpu_conv._winograd_plan((6, 6, 8, 64), KERNEL.shape, stride=1, padding=1)
    direction = RNG.standard_normal(IMAGES.shape, np.float32)

    def derivatives(function):
        gradient = jax.grad(lambda x: function(x)[:, 0].sum())
        return {
            "jvp": jax.jvp(function, (IMAGES,), (direction,))[1],
            "jacfwd": jax.jacfwd(lambda tint: function(IMAGES * tint))(np.ones(3, "f")),
            "Hessian-vector product": jax.jvp(gradient, (IMAGES,), (direction,))[1],
        }

    classifier = patch3d.Classifier.from_function(model, 3)
    ours = jax.jit(lambda: derivatives(classifier))()
    for name, expected in jax.jit(lambda: derivatives(model))().items():
        limit = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(ours[name], expected, atol=limit, err_msg=name)


def test_as_written_gives_the_functions_own_bits():
    expected = jax.jit(model)(IMAGES)
    as_written = patch3d.Classifier.from_function(model, 3, kernels="as_written")
    np.testing.assert_array_equal(as_written(IMAGES), expected)
    assert (patch3d.Classifier.from_function(model, 3)(IMAGES) != expected).any()
    with pytest.raises(InputError, match="kernels is 'slow'; give one of fast, as_written"):
        patch3d.Classifier.from_function(model, 3, kernels="slow")


def test_a_python_model_can_be_loaded_as_written_and_its_record_says_so(monkeypatch):
    preprocessing = patch3d.Preprocessing((6, 6))
    build = lambda: patch3d.Classifier.from_function(model, 3, None, preprocessing)  # noqa: E731
    monkeypatch.setitem(sys.modules, "users_model", type("Module", (), {"build": build}))
    source = "python:users_model:build"
    as_written = patch3d.load_classifier(source, kernels="as_written")
    np.testing.assert_array_equal(as_written(IMAGES), jax.jit(model)(IMAGES))
    default = model_record(source, patch3d.load_classifier(source))
    assert "kernels" not in default["preprocessing"]
    assert model_record(source, as_written) == default | {
        "preprocessing": default["preprocessing"] + " kernels=as_written"
    }
