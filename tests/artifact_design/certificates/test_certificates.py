import dataclasses

import jax
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.models.networks.bounds import worst_logits
from patch3d.models.networks.network import Network

pytestmark = pytest.mark.usefixtures("quick_compiling")


def every_operation(layers, x, classes):
    x = layers.max_pool(layers.relu(layers.conv(x, "a", "an", 8, 3, 2)), 3, 2)
    x = layers.add(layers.relu(layers.depthwise(x, "b", "bn", 8, 3), 0.3), x)
    return layers.dense(layers.relu(layers.dense(layers.average(x), "c", 6)), "fc", classes)


def test_bounds_hold_every_point_of_the_box(random_model, monkeypatch):
    monkeypatch.setitem(
        patch3d.models.networks.architectures.ARCHITECTURES, "every", every_operation
    )
    network, rng = Network.from_variables(*random_model("every", (5, 4))), np.random.default_rng(0)
    images, labels = rng.random((6, 5, 4, 3), np.float32), np.arange(6) % 5

    def margins(points):
        logits = network.outputs(points)
        return logits - logits[np.arange(6), labels, None]

    bound = jax.jit(worst_logits)
    np.testing.assert_allclose(bound(network.model, images, labels, 0), margins(images), atol=1e-3)
    slopes = jax.jit(jax.jacrev(lambda x: margins(x).sum(0)))(images)
    directions = np.concatenate([np.sign(slopes), rng.choice([-1, 1], (200, *images.shape))])
    for epsilon in (0.001, 0.03, 0.5):
        points = (images + epsilon * directions).clip(0, 1).astype(np.float32)
        reached = jax.jit(jax.vmap(margins))(points).max(0)
        assert (reached <= bound(network.model, images, labels, epsilon)).all()


def test_the_bound_of_a_linear_model_is_its_optimum(random_model, monkeypatch):
    linear = lambda layers, x, classes: layers.dense(x, "fc", classes)  # noqa: E731
    monkeypatch.setitem(patch3d.models.networks.architectures.ARCHITECTURES, "linear", linear)
    spec, variables = random_model("linear", (2, 2))
    network = Network.from_variables(spec, {**variables, "batch_stats": {}})
    image = np.random.default_rng(0).random((1, 2, 2, 3), np.float32)
    corners = image + 0.2 * (2 * np.indices([2] * 12).reshape(12, -1).T - 1).reshape(-1, 2, 2, 3)
    logits = network(corners.clip(0, 1).astype(np.float32))
    found = worst_logits(network.model, image, np.array([3]), 0.2)[0]
    np.testing.assert_allclose(found, (logits - logits[:, 3:4]).max(0), atol=1e-4)


@pytest.mark.slow
def test_no_certified_image_is_ever_broken_by_autoattack(key):
    whole, scenes = ad.load_standard(), ad.generate_scenes(key, 2, 16)
    standard = dataclasses.replace(whole, signs=whole.signs[2:6])
    standard = standard.with_colors(np.vstack([np.zeros(3), np.eye(3)]))
    toy = {"architecture": "small_cnn", "steps": 300, "batch_size": 32}
    classifier = ad.train_classifier(key, standard, scenes, "ibp", **toy).classifier
    images, labels, _ = render_split(key, Synthesizer.create(standard, scenes), "test", 48)
    certified, broken = 0, 0
    for epsilon in (8 / 255, 14 / 255, 20 / 255):
        proven = ad.certify(classifier, images, labels, epsilon)
        result = ad.autoattack(key, classifier, images, labels, epsilon, square_queries=1000)
        assert result.robust[proven].all()
        certified, broken = (
            certified + proven.sum(),
            broken + (result.benign & ~result.robust).sum(),
        )
    assert certified > 30
    assert broken > 15


def test_a_model_that_hides_its_layers_cannot_be_certified(redness):
    with pytest.raises(ValueError, match="built-in architecture"):
        ad.certify(redness, np.zeros((1, 8, 8, 3)), [0])


@pytest.mark.parametrize(
    "architecture", ["small_cnn", pytest.param("resnet18", marks=pytest.mark.slow), "every"]
)
def test_onnxruntime_gives_the_exported_models_logits(
    random_model, photos, tmp_path, architecture, monkeypatch
):
    runtime, onnx = map(pytest.importorskip, ("onnxruntime", "onnx"))
    monkeypatch.setitem(
        patch3d.models.networks.architectures.ARCHITECTURES, "every", every_operation
    )
    network, images = Network.from_variables(*random_model(architecture, (33, 40))), photos(33, 40)
    patch3d.export_onnx(tmp_path / "a.onnx", network)
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    session = runtime.InferenceSession(tmp_path / "a.onnx", providers=["CPUExecutionProvider"])
    (logits,) = session.run(None, {"images": images.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(logits, network(images), atol=1e-5 * np.abs(logits).max())


@pytest.mark.slow
def test_an_attacks_result_is_a_counterexample_to_the_exported_property(
    random_model, tmp_path, key
):
    runtime, reader = map(pytest.importorskip, ("onnxruntime", "vnnlib.compat"))
    network = Network.from_variables(*random_model("small_cnn", (6, 5)))
    images = np.random.default_rng(0).random((1, 6, 5, 3), np.float32)
    labels = network(images).argmax(1)
    ad.export_properties(tmp_path, network, images, labels, 0.6)
    model, name, _ = (tmp_path / "instances.csv").read_text().split(",")
    ((box, clauses),) = reader.read_vnnlib_simple(tmp_path / name, 90, 5)
    session = runtime.InferenceSession(tmp_path / model, providers=["CPUExecutionProvider"])
    attacked = ad.evaluate(key, network, images, labels, "apgd_t", epsilon=0.6).adversarial
    low, high = np.array(box).T

    def violates(image):
        x = image.transpose(0, 3, 1, 2)
        assert ((low - 1e-6 <= x.ravel()) & (x.ravel() <= high + 1e-6)).all()
        y = session.run(None, {"images": x})[0][0]
        return any((matrix @ y <= bound).all() for matrix, bound in clauses)

    assert (violates(images), violates(attacked), len(clauses)) == (False, True, 4)
    flat = images.transpose(0, 3, 1, 2).ravel()
    np.testing.assert_allclose([low, high], np.clip([flat - 0.6, flat + 0.6], 0, 1), atol=1e-6)
