import json
import os

import numpy as np
import pytest
from PIL import Image

import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.core.images import encode_png, read_photos
from patch3d.core.main import main

torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.usefixtures("quick_compiling")

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def settled(module, size):
    """With batch norms that have seen data, so that every layer matters."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            torch.nn.init.normal_(layer.bias)
    with torch.no_grad():
        module(torch.randn(4, 3, *size))
    return module.eval()


def assert_same(classifier, module, images, mean=MEAN, std=STD):
    with torch.no_grad():
        expected = module(torch.tensor((images - mean) / std).permute(0, 3, 1, 2)).numpy()
    assert np.linalg.norm(classifier(images) - expected) < 1e-3 * np.linalg.norm(
        expected - expected.mean(0)
    )


def save_for_the_hub(module, folder, **arguments):
    timm.models._hub.save_for_hf(module, folder, model_args=arguments, safe_serialization=True)


def test_torchvisions_mobilenet_loads_from_a_checkpoint_at_an_odd_size(photos, tmp_path):
    module = settled(torchvision.models.mobilenet_v2(num_classes=3), (65, 64))
    torch.save(
        {"epoch": 1, "state_dict": torch.nn.DataParallel(module).state_dict()}, tmp_path / "a.pth"
    )
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog \r\nbird\r\n\r\n")
    classifier = patch3d.load_classifier(
        tmp_path / "a.pth",
        input_size=(65, 64),
        class_names=tmp_path / "names.txt",
        assume="imagenet",
    )
    assert (classifier.class_names, classifier.deterministic) == (("cat", "dog", "bird"), True)
    assert_same(classifier, module, photos(65, 64)[:3])


@pytest.mark.parametrize(("name", "side"), [("mobilenetv2_100", 64), ("vgg16_bn", 224)])
def test_timms_names_load_on_the_fast_path(photos, tmp_path, name, side):
    module = settled(timm.create_model(name, num_classes=3), (64, 64))
    save_for_the_hub(module, tmp_path)
    classifier = patch3d.load_classifier(tmp_path, input_size=side)
    assert classifier.deterministic
    assert_same(classifier, module, photos(side, side)[:2])


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_preprocessing_is_timms_own(photos, tmp_path, mode):
    module = timm.create_model("resnet18.a1_in1k", pretrained_cfg_overlay={"crop_mode": mode})
    save_for_the_hub(module, tmp_path)
    (tmp_path / "a.png").write_bytes(encode_png(photos(301, 400)[0]))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = transform(Image.open(tmp_path / "a.png")).permute(1, 2, 0).numpy() * STD + MEAN
    pixels = read_photos([tmp_path / "a.png"], patch3d.load_classifier(tmp_path).preprocessing)
    assert np.abs(pixels[0] - 255 * expected).max() < 1.01


def test_a_timm_vit_trains_a_patch_from_the_command_line(train, photos, tmp_path):
    small = {"img_size": 32, "depth": 1, "embed_dim": 12}
    module = timm.create_model("vit_tiny_patch16_224", num_classes=4, **small).eval()
    for weights in module.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    save_for_the_hub(module, tmp_path / "vit", **small)
    assert_same(
        patch3d.load_classifier(tmp_path / "vit", input_size=32), module, photos(32, 32), 0.5, 0.5
    )
    flags = [
        "--preset=patch_quick",
        f"--model={tmp_path}/vit",
        "--input_size=32",
        "--target=1",
        "--steps=30",
    ]
    train(tmp_path / "run", *flags, "--side=5", "--resolution=8")
    losses = json.loads((tmp_path / "run/training.json").read_text())["losses"]
    assert np.mean(losses[-5:]) < np.mean(losses[:2]) - 0.03


def test_a_random_module_is_refused():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.dropout(x, 0.5, training=True).mean((2, 3))

    with pytest.raises(ValueError, match="give mean and std"):
        patch3d.from_torch(Noisy())
    with pytest.raises(ValueError, match="make it deterministic"):
        patch3d.from_torch(Noisy(), input_size=4, mean=0, std=1)


def test_a_pickle_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"fc.weight": Trap()}, tmp_path / "a.pt")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "a.pt").read_bytes()[:200])
    for name in ("a.pt", "cut.pth"):
        with pytest.raises(ValueError, match=f"{name} is damaged, or holds objects"):
            patch3d.load_classifier(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_code_runs_only_when_the_command_itself_names_it(train, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_net.py").write_text(
        "from torch import nn\nbuild = lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 3))\n"
    )
    Image.new("RGB", (4, 4)).save("patch.png")
    flags = ["--model=python:my_net:build", "--input_size=8", "--mean=0", "--std=1"]
    assert (
        train(
            tmp_path / "run",
            *flags,
            "--patch=patch.png",
            "--target=0",
            "--sweep_points=2",
            command="eval",
        )["success"]["total"]
        == 120
    )
    assert main(EXPERIMENTS, ["eval", "--workdir=run"]) == 2
    assert "give --model=python:my_net:build again" in capsys.readouterr().err
    with pytest.raises(ValueError, match="described its model by flags"):
        patch3d.load_classifier("run")
