import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

import patch3d
from patch3d.models.network import Network
from patch3d.models.weights import save_model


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
