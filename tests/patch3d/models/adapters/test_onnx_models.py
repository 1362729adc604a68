import json

import jax
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from patch3d.core.errors import InputError
from patch3d.models.identity import model_record

onnx = pytest.importorskip("onnx")
torch = pytest.importorskip("torch")
pytest.importorskip("onnx2pytorch")
pytestmark = pytest.mark.usefixtures("quick_compiling")


def write(file, batch, shape, axes):
    """A model whose logits are the means of the three channels."""
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        means (float[{batch}, {shape}] x) => (float[{batch}, 3] y) {{
            y = ReduceMean <axes = {axes}, keepdims = 0> (x)
        }}"""
    onnx.save(onnx.parser.parse_model(text), file)
    return file


@pytest.mark.parametrize(
    "layout", [("N", "3, 6, 8", [2, 3]), (1, "3, 6, 8", [2, 3]), (5, "6, 8, 3", [1, 2])]
)
def test_any_layout_and_batch_gives_the_logits(tmp_path, photos, layout):
    model = patch3d.load_classifier(write(tmp_path / "a.onnx", *layout), mean=0.5, std=(1, 2, 4))
    assert (model.preprocessing.size, model.num_classes) == ((6, 8), 3)
    np.testing.assert_allclose(
        model(photos(6, 8)), (photos(6, 8).mean((1, 2)) - 0.5) / [1, 2, 4], atol=1e-6
    )


@pytest.mark.slow
def test_without_a_conversion_square_works_and_the_others_say_why_not(
    key, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("onnx2pytorch.ConvertModel.forward", lambda _, x: 2 * x.mean((2, 3)))
    file = write(tmp_path / "a.onnx", "N", "3, 16, 16", [2, 3])
    model = patch3d.load_classifier(file, mean=0, std=1)
    assert "logits differ from onnxruntime's); attack it with --attacks=square" in caplog.text
    images = np.float32([[0.51, 0.5, 0.5], [0.9, 0.5, 0.5]])[:, None, None] * np.ones(
        (16, 16, 1), "f"
    )
    found = patch3d.sweep_poses(
        key, model, np.float32([[[0, 1, 0]]]), images, 1, patch3d.PoseGrid(z=[1, 7, 99])
    )
    assert found.success.tolist() == [1, 0.5, 0]
    assert ad.evaluate(key, model, images, [0, 0], "square", square_queries=60).robust.tolist() == [
        False,
        True,
    ]
    with pytest.raises(ValueError, match=r"apgd_ce needs gradients.*square"):
        ad.autoattack(key, model, images, [0, 0])
    with pytest.raises(ValueError, match="training a patch needs gradients"):
        patch3d.optimize_patch(key, model, images, 1)
    with pytest.raises(ValueError, match="give mean and std"):
        patch3d.load_classifier(file)
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(ValueError, match=r"a\.onnx is not a readable ONNX model"):
        patch3d.load_classifier(file, mean=0, std=1)


def parsed(file, signature, body, constants=""):
    text = f'<ir_version: 8, opset_import: ["" : 17]> model {signature} {constants} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), file)
    return file


MEANS = "y = ReduceMean <axes = [2, 3], keepdims = 0> (x)"
UNIT = {"mean": 0, "std": 1}


def gradient(model, images):
    return jax.grad(lambda x: jax.nn.log_softmax(model.outputs(x))[:, 0].sum())(images)


@pytest.mark.parametrize("batch", ["N", 1, 5])
def test_gradients_have_any_batch_size(tmp_path, photos, batch):
    model = patch3d.load_classifier(write(tmp_path / "a.onnx", batch, "6, 8, 3", [1, 2]), **UNIT)
    exact = patch3d.Classifier.from_function(lambda x: x.mean((1, 2)), 3)
    images = photos(6, 8)
    np.testing.assert_allclose(gradient(model, images), gradient(exact, images), atol=1e-7)
    _, tangent = jax.jvp(model, (images,), (1 - images,))
    np.testing.assert_allclose(tangent, (1 - images).mean((1, 2)), atol=1e-6)


def test_our_own_export_has_our_gradients(small_model, tmp_path, photos):
    network = patch3d.load_classifier(small_model)
    patch3d.export_onnx(tmp_path / "a.onnx", network)
    images = 0.9 * photos(48, 48)[:3] + 0.1 * np.random.default_rng(0).random((48, 48, 3), "f")
    expected = gradient(network, images)
    error = gradient(patch3d.load_classifier(tmp_path / "a.onnx", **UNIT), images) - expected
    assert np.linalg.norm(error) < 1e-2 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_apgd_gives_an_exported_resnet_the_figure_of_its_module(key, tmp_path, photos, dynamo):
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    module = pytest.importorskip("torchvision").models.resnet18(num_classes=4).eval()
    images = photos(32, 32)
    pixels = torch.tensor(images).permute(0, 3, 1, 2)
    module.fc.bias.data -= module(pixels).detach().mean(0)
    torch.onnx.export(module, (pixels[:4],), tmp_path / "a.onnx", dynamo=dynamo)
    models = [
        patch3d.from_torch(module, input_size=32, **UNIT),
        patch3d.load_classifier(tmp_path / "a.onnx", **UNIT),
    ]
    labels = models[0](images).argmax(1)
    theirs, ours = (
        ad.evaluate(key, model, images, labels, "apgd_ce", epsilon=0.004, iterations=5).robust
        for model in models
    )
    assert 0 < theirs.sum() < len(images)
    assert ours.tolist() == theirs.tolist()


def test_one_channel_and_half_precision(tmp_path, photos):
    body = "y = ReduceMean <axes = [1, 2], keepdims = 0> (x)"
    file = parsed(tmp_path / "a.onnx", "(float16[N, 1, 6, 8] x) => (float16[N, 8] y)", body)
    model = patch3d.load_classifier(file, **UNIT)
    assert model.preprocessing == patch3d.Preprocessing((6, 8), 1.0, channels=1)
    grey = photos(6, 8)[..., :1]
    np.testing.assert_allclose(model.outputs(grey), grey.mean((1, 3)), atol=2e-3)
    assert np.abs(gradient(model, grey)).min() > 0


def test_the_logits_are_told_from_features_or_chosen(tmp_path):
    def two_outputs(name):
        signature = f"(float[N, 3, 8, 8] x) => (float[N, 192] features, float[N, 3] {name})"
        body = f"features = Flatten(x) {name} = ReduceMean <axes = [2, 3], keepdims = 0> (x)"
        return parsed(tmp_path / f"{name}.onnx", signature, body)

    assert patch3d.load_classifier(two_outputs("logits"), **UNIT).num_classes == 3
    with pytest.raises(InputError, match=r"features of shape \(192,\).*--logits_output=y"):
        patch3d.load_classifier(two_outputs("y"), **UNIT)
    for told in [{"logits_output": "y"}, {"logits_output": 1}, {"class_names": list("rgb")}]:
        model = patch3d.load_classifier(two_outputs("y"), **UNIT, **told)
        assert (model.num_classes, model.differentiable) == (3, True)


def test_a_model_that_rounds_has_no_gradients(tmp_path, caplog):
    body = "r = Round(x) y = ReduceMean <axes = [2, 3], keepdims = 0> (r)"
    file = parsed(tmp_path / "a.onnx", "(float[N, 3, 4, 4] x) => (float[N, 3] y)", body)
    assert not patch3d.load_classifier(file, **UNIT).differentiable
    assert "--attacks=square" in caplog.text


def test_transformers_configs_beside_the_file_describe_it(tmp_path):
    pytest.importorskip("transformers")
    file = parsed(tmp_path / "model.onnx", "(float[N, C, H, W] x) => (float[N, C] y)", MEANS)
    config = {"model_type": "vit", "id2label": {"2": "blue", "0": "red", "1": "green"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16, "image_std": [1, 2, 4]}')
    model = patch3d.load_classifier(file)
    assert model.class_names == ("red", "green", "blue")
    assert model.preprocessing == patch3d.Preprocessing((16, 16), 1.0, "bilinear", "squash")
    np.testing.assert_allclose(model(np.ones((1, 16, 16, 3), "f")), [[0.5, 0.25, 0.125]])


def test_side_files_are_hashed_and_must_lie_beside_the_model(tmp_path):
    (tmp_path / "model").mkdir()
    file = tmp_path / "model/a.onnx"
    body = "m = ReduceMean <axes = [2, 3], keepdims = 0> (x) y = Mul(m, w)"
    signature = "(float[N, 3, 4, 4] x) => (float[N, 3] y)"

    def load(location):
        model = onnx.load(parsed(file, signature, body))
        weights = onnx.numpy_helper.from_array(np.ones(3, "f"), "w")
        onnx.external_data_helper.set_external_data(weights, location)
        weights.ClearField("raw_data")
        model.graph.initializer.append(weights)
        file.write_bytes(model.SerializeToString())
        return patch3d.load_classifier(file, **UNIT)

    records = []
    for gain in (1, 2):
        np.full(3, gain, "f").tofile(tmp_path / "model/weights")
        assert load("weights").differentiable
        records.append(model_record(file, load("weights")))
    assert records[0] != records[1]
    np.ones(3, "f").tofile(tmp_path / "outside")
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    for location in ("../outside", str(tmp_path / "outside"), "link"):
        with pytest.raises(InputError, match="outside its own folder"):
            load(location)
    with pytest.raises(InputError, match="which is missing"):
        load("none")


def test_an_operator_that_the_converter_lacks_never_becomes_a_function_of_pytorchs(
    tmp_path, monkeypatch, caplog
):
    file = write(tmp_path / "a.onnx", "N", "3, 4, 4", [2, 3])
    unknown = onnx.load(file)
    unknown.graph.node[0].op_type = "Load"
    calls = []
    monkeypatch.setattr("patch3d.models.adapters.onnx_models._simplified", lambda file: unknown)
    monkeypatch.setattr(torch, "load", calls.append)
    assert not patch3d.load_classifier(file, **UNIT).differentiable
    assert "op_type=Load" in caplog.text
    assert not calls
