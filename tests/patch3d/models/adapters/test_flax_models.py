import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import patch3d

pytestmark = pytest.mark.usefixtures("quick_compiling")

IMAGES = np.random.default_rng(0).random((3, 4, 4, 3), "f")


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(5)(nn.BatchNorm(not train)(x).reshape(len(x), -1))


def test_a_linen_module_gets_its_keywords_and_its_normalisation(key):
    variables = Linen().init(key, IMAGES, False)
    model = patch3d.from_flax(
        Linen(), variables, input_size=4, call={"train": False}, mean=0.5, std=0.25
    )
    np.testing.assert_allclose(
        model(IMAGES), Linen().apply(variables, 4 * IMAGES - 2, False), atol=1e-5
    )
    assert (model.num_classes, model.preprocessing.size) == (5, (4, 4))
    with pytest.raises(ValueError, match="fails in inference"):
        patch3d.from_flax(Linen(), variables, input_size=4, call={"train": True})


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.max_pool(nn.Conv(5, (3, 3))(x), (2, 2), (2, 2)).mean((1, 2))


def test_a_module_has_its_own_forward_derivative_and_as_written_its_own_bits(key):
    variables = jax.jit(Convolutional().init)(key, IMAGES)
    apply = jax.jit(Convolutional().apply)
    as_written = patch3d.from_flax(Convolutional(), variables, input_size=4, kernels="as_written")
    np.testing.assert_array_equal(as_written(IMAGES), apply(variables, IMAGES))
    assert "stablehlo.convolution" in jax.jit(as_written.outputs).lower(IMAGES).as_text()

    fast = patch3d.from_flax(Convolutional(), variables, input_size=4)
    _, tangent = jax.jvp(fast, (IMAGES,), (1 - IMAGES,))
    _, expected = jax.jvp(lambda x: apply(variables, x), (IMAGES,), (1 - IMAGES,))
    np.testing.assert_allclose(tangent, expected, atol=1e-5)


def test_an_nnx_module_is_copied_into_inference_mode():
    rngs = nnx.Rngs(0)
    last = nnx.Linear(3, 2, rngs=rngs)
    module = nnx.Sequential(
        nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), lambda x: x.mean((1, 2)), last
    )
    model = patch3d.from_flax(module, input_size=4, class_names=["a", "b"])
    kernel = np.array(last.kernel[...])
    last.kernel[...] = 0 * kernel
    np.testing.assert_allclose(model(IMAGES), IMAGES.mean((1, 2)) @ kernel, atol=1e-4)
    np.testing.assert_allclose(
        jax.grad(lambda x: model(x)[0, 1])(IMAGES)[0, 0, 0], kernel[:, 1] / 16, atol=1e-5
    )
    assert not module.layers[1].deterministic


def test_a_module_of_one_channel_sees_grey_photos_whole(key):
    grey = IMAGES[..., :1]
    variables = Linen().init(key, grey, False)
    model = patch3d.from_flax(Linen(), variables, input_size=4, call={"train": False})
    assert model.preprocessing == patch3d.Preprocessing((4, 4), 1.0, channels=1)
    np.testing.assert_allclose(
        model.outputs(grey), Linen().apply(variables, grey, False), atol=1e-5
    )
