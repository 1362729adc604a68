import jax
import numpy as np
import pytest

from patch3d.models.networks.network import Network
from patch3d.models.networks.trainable import Trainable


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize(
    ("architecture", "size", "window"),
    [
        ("small_cnn", (48, 48), (5, 6)),
        ("small_cnn", (31, 37), (1, 37)),
        ("resnet18", (97, 80), (8, 13)),
        ("mobilenet_v2", (48, 41), (3, 4)),
        ("vgg16_bn", (47, 38), (3, 4)),
        ("resnet50", (128, 121), (9, 12)),
    ],
)
def test_windowed_equals_dense_everywhere_edges_included(
    random_model, photos, architecture, size, window
):
    network = Network.from_variables(*random_model(architecture, size))
    rng, last = np.random.default_rng(0), np.subtract(size, window)
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * last
    offsets = np.concatenate([corners, np.abs(corners - 1), rng.integers(0, last + 1, (8, 2))])
    offsets = np.minimum(offsets, last).astype(np.int32)
    images, sources = photos(*size)[:2], np.arange(len(offsets)) % 2
    windows = rng.random((len(offsets), *window, 3), np.float32)
    boxes = [np.s_[i, r : r + window[0], c : c + window[1]] for i, (r, c) in enumerate(offsets)]
    edited = images[sources]
    for box, pixels in zip(boxes, windows, strict=True):
        edited[box] = pixels

    def with_gradient(function, x):
        @jax.jit
        def run(network, x):
            logits, pullback = jax.vjp(lambda x: function(network, x), x)
            return logits, pullback(jax.numpy.ones_like(logits))[0]

        return run(network, x)

    logits, gradient = with_gradient(Network.outputs, edited)
    effect = np.abs(logits - network(images)[sources]).max()
    for function in (
        lambda network, w: network.windowed(images)(w, offsets, sources),
        lambda network, w: network.outputs_with_windows(images[sources], w, offsets),
    ):
        got, got_gradient = with_gradient(function, windows)
        np.testing.assert_allclose(got, logits, atol=1e-3 * effect, rtol=1e-5)
        errors = [
            relative_error(g, gradient[box]) for g, box in zip(got_gradient, boxes, strict=True)
        ]
        # Rounding now and then flips a rectifier, which changes that image's gradient a little.
        assert np.median(errors) < 1e-4
        assert max(errors) < 0.05


@pytest.mark.parametrize("architecture", ["small_cnn", "resnet18"])
def test_folded_equals_flax_in_inference_mode(random_model, photos, architecture):
    spec, variables = random_model(architecture)
    images = photos(48, 48)
    expected = jax.jit(lambda v: Trainable(spec).apply(v, images, False))(variables)
    assert relative_error(Network.from_variables(spec, variables)(images), expected) < 1e-5
