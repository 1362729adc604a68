import jax
import jax.numpy as jnp
import numpy as np
import pytest

from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.architectures.resnet import ResNet
from patch3d.models.networks.network import Network
from patch3d.models.networks.trainable import Trainable

pytestmark = pytest.mark.usefixtures("quick_compiling")


def mobile_and_vgg(layers, x, classes):
    """What MobileNetV2 and VGG have that a ResNet lacks, without their depth."""
    x = layers.max_pool(layers.relu(layers.conv(x, "a", "an", 8, 3)), 2, 2)
    x = layers.relu(layers.depthwise(x, "b", "bn", 8, 3, 2), 0.5)
    branch = layers.conv(layers.depthwise(x, "c", "cn", 8, 3), "d", "dn", 8, 1)
    return layers.dense(layers.relu(layers.dense(layers.add(branch, x), "e", 8)), "fc", classes)


@pytest.fixture(autouse=True)
def shallow_architectures(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "mobile_and_vgg", mobile_and_vgg)
    monkeypatch.setitem(ARCHITECTURES, "two_bottlenecks", ResNet((1, 1), bottleneck=True))


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def with_gradient(function):
    @jax.jit
    def run(network, x):
        logits, pullback = jax.vjp(lambda x: function(network, x), x)
        (gradient,) = pullback(jnp.ones_like(logits))
        return logits, gradient

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "size", "window"),
    [
        ("mobile_and_vgg", (47, 38), (3, 4)),
        ("small_cnn", (31, 37), (1, 37)),
        ("two_bottlenecks", (128, 121), (9, 12)),
        ("resnet18", (97, 80), (8, 13)),
    ],
)
def test_windowed_equals_dense_everywhere_edges_included(
    random_model, photos, architecture, size, window
):
    network = Network.from_variables(*random_model(architecture, size))
    rng = np.random.default_rng(0)
    last = np.subtract(size, window)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * last
    offsets = np.concatenate([corners, np.abs(corners - 1), rng.integers(0, last + 1, (8, 2))])
    offsets = np.minimum(offsets, last).astype(np.int32)
    images = photos(*size)[:2]
    sources = np.arange(len(offsets)) % 2
    windows = rng.random((len(offsets), *window, 3), np.float32)
    boxes = [np.s_[i, r : r + window[0], c : c + window[1]] for i, (r, c) in enumerate(offsets)]
    edited = images[sources]
    for box, pixels in zip(boxes, windows, strict=True):
        edited[box] = pixels

    dense = with_gradient(Network.outputs)
    logits, gradient = map(np.asarray, dense(network, edited))
    unedited, _ = dense(network, images[sources])
    effect = np.abs(logits - unedited).max()
    for function in (
        lambda network, w: network.windowed(images)(w, offsets, sources),
        lambda network, w: network.outputs_with_windows(images[sources], w, offsets),
    ):
        got, got_gradient = map(np.asarray, with_gradient(function)(network, windows))
        np.testing.assert_allclose(got, logits, atol=1e-3 * effect, rtol=1e-5)
        errors = [
            relative_error(g, gradient[box]) for g, box in zip(got_gradient, boxes, strict=True)
        ]
        # Rounding now and then flips a rectifier, which changes that image's gradient a little.
        assert np.median(errors) < 1e-4
        assert max(errors) < 0.05


def test_forward_mode_is_the_transpose_of_reverse_mode(random_model):
    network = Network.from_variables(*random_model("mobile_and_vgg", (20, 18)))
    rng = np.random.default_rng(0)
    images = rng.random((2, 20, 18, 3), np.float32)
    windows = rng.random((2, 3, 4, 3), np.float32)
    offsets = np.int32([[0, 14], [9, 5]])
    slopes = rng.standard_normal((2, 5), np.float32)

    def both_sides(function, x):
        direction = rng.standard_normal(x.shape, np.float32)
        _, tangent = jax.jvp(function, (x,), (direction,))
        (gradient,) = jax.vjp(function, x)[1](slopes)
        return jnp.vdot(tangent, slopes), jnp.vdot(direction, gradient)

    @jax.jit
    def products(network):
        windowed = lambda w: network.outputs_with_windows(images, w, offsets)  # noqa: E731
        return both_sides(network, images), both_sides(windowed, windows)

    for forward, reverse in products(network):
        np.testing.assert_allclose(forward, reverse, rtol=1e-3)
        assert forward != 0


def test_folded_equals_flax_in_inference_mode(random_model, photos):
    spec, variables = random_model("two_bottlenecks")
    images = photos(48, 48)
    expected = jax.jit(lambda v: Trainable(spec).apply(v, images, False))(variables)
    assert relative_error(Network.from_variables(spec, variables)(images), expected) < 1e-5
