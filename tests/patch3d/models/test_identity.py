import hashlib
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import patch3d
from patch3d.models.identity import model_record, released_description, released_digest
from patch3d.models.networks.weights import save_model


def sha256(source, **description):
    return model_record(source, patch3d.load_classifier(source, **description))["model_sha256"]


def function_sha256(function):
    classifier = patch3d.Classifier.from_function(function, 3, None, patch3d.Preprocessing((4, 4)))
    return model_record("python:a:b", classifier)["model_sha256"]


def test_a_file_is_known_by_its_bytes_and_classes_wherever_it_lies(small_model, tmp_path):
    moved = shutil.copytree(small_model, tmp_path / "moved")
    assert sha256(moved) == sha256(small_model) != sha256(moved, class_names=list("abcde"))
    weights = bytearray((moved / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (moved / "model.safetensors").write_bytes(weights)
    assert sha256(moved) != sha256(small_model)


def test_the_digest_ignores_the_floats_that_a_device_computed(small_model):
    classifier = patch3d.load_classifier(small_model)
    elsewhere = jax.tree.map(lambda leaf: jnp.nextafter(leaf, 9), classifier)
    assert model_record(small_model, elsewhere) == model_record(small_model, classifier)


def test_every_value_used_is_recorded(small_model):
    classifier = patch3d.load_classifier(small_model, mean=0.5, std=(1, 2, 4))
    assert model_record(small_model, classifier)["preprocessing"] == (
        "input_size=48,48 channels=3 crop_fraction=0.875 crop_mode=center "
        "interpolation=bilinear mean=0.5,0.5,0.5 std=1,2,4"
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda w: lambda x: x.mean((1, 2)) @ w,
        lambda w: lambda x: x.mean((1, 2)) * float(w[0, 0]),
        lambda w: jax.jit(lambda x: jax.nn.relu(x.mean((1, 2)) @ jnp.asarray(w))),
        lambda w: lambda x: jax.lax.map(lambda one: one.mean((0, 1)) @ w, x),
        lambda w: lambda x: x.mean((1, 2)) ** int(w[0, 0] + 1),
        lambda w: Partial(lambda w, x: x.mean((1, 2)) @ w, w),
    ],
)
def test_a_function_is_known_by_what_it_closes_over(build):
    weights = np.eye(3, dtype="f")
    assert function_sha256(build(weights)) == function_sha256(build(weights.copy()))
    assert function_sha256(build(weights)) != function_sha256(build(2 * weights))


def test_a_convolution_has_one_digest_on_any_backend(monkeypatch):
    def function(x):
        kernel = np.ones((3, 3, 3, 3), "f")
        return jax.lax.conv(x.transpose(0, 3, 1, 2), kernel, (1, 1), "SAME").mean((2, 3))

    on_cpu = function_sha256(function)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert function_sha256(function) == on_cpu


def test_a_module_is_known_by_its_state_also_within_a_function():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3))

    def digests():
        classifier = patch3d.from_torch(module, mean=0, std=1, input_size=4)
        alone = model_record("python:a:b", classifier)["model_sha256"]
        return {alone, function_sha256(lambda x: classifier.outputs(x))}

    before = digests()
    assert digests() == before
    module[1].bias.data += 1
    assert not digests() & before


def test_the_released_digest_is_of_a_modules_weights_and_a_ranking():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3, 2))
    module.load_state_dict({"1.weight": torch.zeros(2, 3), "1.bias": torch.tensor([1.0, 0])})
    weights = hashlib.sha256(np.float32([0] * 6 + [1, 0])).hexdigest()
    expected = hashlib.sha256(weights.encode() + np.int32([1, 0, 1, 0]).tobytes()).hexdigest()
    assert released_digest(patch3d.from_torch(module, mean=0, std=1, input_size=1)) == expected


def test_a_released_run_keeps_the_guesses_that_it_was_made_with(
    random_model, small_model, tmp_path, monkeypatch
):
    torch = pytest.importorskip("torch")
    assert released_description({"model": str(small_model)}) == {}
    assert released_description({"model": "timm/resnet50.tv_in1k"}) == {}
    save_model(tmp_path / "net", *random_model("resnet18"))
    state = pytest.importorskip("safetensors.torch").load_file(tmp_path / "net/model.safetensors")
    torch.save({"ema": state, "state_dict": state}, tmp_path / "a.pt")
    (tmp_path / "old_net.py").write_text(
        "import patch3d\nfrom torch import nn\n"
        "build = lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())\n"
        "wrapped = lambda: patch3d.from_torch(build(), mean=0, std=1)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "old_net", raising=False)
    for source, flags, ending in [
        ("a.pt", {}, "mean=0.485,0.456,0.406 std=0.229,0.224,0.225 weights_key=state_dict"),
        ("python:old_net:build", {"mean": 0, "std": 1}, "std=1,1,1"),
        ("python:old_net:wrapped", {}, "std=1,1,1"),
    ]:
        flags |= released_description({"model": source, **flags})
        text = model_record(source, patch3d.load_classifier(source, **flags))["preprocessing"]
        assert text.startswith("input_size=224,224 channels=3 crop_fraction=0.875")
        assert text.endswith(ending)
