import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import patch3d
from patch3d.core.errors import InputError
from patch3d.models.networks.network import Network
from patch3d.models.networks.weights import save_model

pytestmark = pytest.mark.usefixtures("quick_compiling")


def test_a_saved_model_loads_with_its_preprocessing_and_names(random_model, small_model, photos):
    spec, variables = random_model("small_cnn")
    for source in (small_model, str(small_model / "model.safetensors")):
        loaded = patch3d.load_classifier(source)
        assert (loaded.class_names, loaded.preprocessing) == (
            spec.inputs.class_names,
            spec.inputs.preprocessing,
        )
        images = photos(48, 48)
        np.testing.assert_array_equal(
            loaded(images), Network.from_variables(spec, variables)(images)
        )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_bare_half_precision_file_is_a_torchvision_resnet(random_model, tmp_path, dtype):
    save_model(tmp_path, *random_model("resnet18"))
    (tmp_path / "config.json").unlink()
    file = tmp_path / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file({name: t.astype(dtype) for name, t in tensors.items()}, file)
    with pytest.raises(ValueError, match="give mean and std, and input_size"):
        patch3d.load_classifier(file)
    loaded = patch3d.load_classifier(file, assume="imagenet")
    assert (loaded.num_classes, loaded.preprocessing) == (
        5,
        patch3d.Preprocessing((224, 224), 0.875),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("bn2.running_var"), "bn2.running_var is missing"),
        (lambda t: t.update({"fc.bias": np.zeros(9, "f")}), r"fc.bias has shape \(9,\)"),
        (
            lambda t: t.update({"extra.weight": np.zeros(9, "f")}),
            "extra.weight belongs to no layer",
        ),
        (lambda t: t.update({"fc.bias": np.full(5, np.nan, "f")}), "fc.bias is not finite"),
    ],
)
def test_weights_that_do_not_fit_are_named(small_model, tmp_path, change, message):
    shutil.copy(small_model / "config.json", tmp_path)
    tensors = safetensors.numpy.load_file(small_model / "model.safetensors")
    change(tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=message):
        patch3d.load_classifier(tmp_path)


def test_a_damaged_or_missing_file_is_named(small_model, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(
        (small_model / "model.safetensors").read_bytes()[:999]
    )
    with pytest.raises(ValueError, match=r"cut\.safetensors is not a readable"):
        patch3d.load_classifier(tmp_path / "cut.safetensors")
    with pytest.raises(ValueError, match="does not exist"):
        patch3d.load_classifier("weights/none.safetensors")


def test_a_failed_download_is_one_message(monkeypatch):
    def offline(*args, **keywords):
        raise ConnectionError("no route\nand much more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ValueError, match=r"from huggingface.co failed \(no route\); check"):
        patch3d.load_classifier("timm/resnet50.tv_in1k")


def test_a_revision_is_downloaded_whole(small_model, tmp_path, monkeypatch):
    asked = []

    def download(name, file, revision):
        asked.append((name, file, revision))
        return shutil.copytree(small_model, tmp_path / "c0ffee", dirs_exist_ok=True) / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert patch3d.load_classifier("me/net@refs/pr/1").num_classes == 5
    assert asked == [
        ("me/net", "config.json", "refs/pr/1"),
        ("me/net", "model.safetensors", "c0ffee"),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda config: [],
        lambda config: {},
        lambda config: config | {"num_classes": None},
        lambda config: config | {"num_classes": 10**12},
        lambda config: config | {"label_names": 5},
        lambda config: config | {"label_names": {"cat": 0}},
        lambda config: config | {"model_args": []},
        lambda config: config | {"pretrained_cfg": None},
        lambda config: config | {"pretrained_cfg": config["pretrained_cfg"] | {"std": [0, 0, 0]}},
        lambda config: config | {"pretrained_cfg": config["pretrained_cfg"] | {"mean": "grey"}},
        lambda config: config | {"pretrained_cfg": config["pretrained_cfg"] | {"input_size": 9}},
        lambda config: config | {"pretrained_cfg": config["pretrained_cfg"] | {"crop_pct": None}},
        lambda config: {"model_type": "resnet", "id2label": {"1": "cat"}},
    ],
)
def test_a_damaged_config_is_one_message(small_model, tmp_path, change):
    shutil.copy(small_model / "model.safetensors", tmp_path)
    config = json.loads((small_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(change(config)))
    with pytest.raises(InputError, match="config"):
        patch3d.load_classifier(tmp_path)


@pytest.mark.parametrize(
    "description", [{"channels": 1}, {"logits_output": 1}, {"kernels": "as_written"}]
)
def test_a_description_without_effect_is_refused(small_model, description):
    with pytest.raises(InputError, match="leave it out"):
        patch3d.load_classifier(small_model, **description)
