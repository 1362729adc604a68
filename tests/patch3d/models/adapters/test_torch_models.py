import argparse
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import patch3d
from artifact_design.experiments import EXPERIMENTS
from patch3d.core.errors import InputError
from patch3d.data.images import encode_png, read_photos
from patch3d.runner.main import main

torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
import safetensors.torch  # noqa: E402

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


@pytest.mark.parametrize(
    ("name", "side"),
    [("mobilenetv2_100", 64), pytest.param("vgg16_bn", 224, marks=pytest.mark.slow)],
)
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


@pytest.mark.slow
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


def described_by(folder, side=32, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return patch3d.load_classifier(folder, input_size=side)


def tiny_vit(**arguments):
    small = {"img_size": 32, "depth": 1, "embed_dim": 12, **arguments}
    return timm.create_model("vit_tiny_patch16_224", **small).eval(), small


def test_timms_labels_may_be_a_mapping_and_have_descriptions(small_model, tmp_path):
    folder = shutil.copytree(small_model, tmp_path / "model")
    labels = {"4": "n5", "0": "n1", "1": "n2", "2": "n3"}
    assert described_by(folder, 48, label_names=labels).class_names == ("n1", "n2", "n3", "3", "n5")
    classifier = described_by(folder, 48, label_descriptions={"n2": "goldfish"})
    assert classifier.short_name(1) == "goldfish"
    assert classifier.class_index("n2") == classifier.class_index("goldfish") == 1


def test_a_timm_head_may_be_replaced_by_assignment(photos, tmp_path):
    module, arguments = tiny_vit()
    module.head = torch.nn.Linear(12, 3)
    save_for_the_hub(module, tmp_path, **arguments)
    for classifier in (patch3d.from_torch(module, input_size=32), described_by(tmp_path)):
        assert classifier.class_names == ("0", "1", "2")
        assert_same(classifier, module, photos(32, 32), 0.5, 0.5)
    assert patch3d.from_torch(module, input_size=32, class_names=list("abc")).num_classes == 3


def test_a_timm_model_may_have_one_channel(photos, tmp_path):
    module, arguments = tiny_vit(in_chans=1, num_classes=3)
    save_for_the_hub(module, tmp_path, **arguments)
    for classifier in (patch3d.from_torch(module, input_size=32), described_by(tmp_path)):
        assert classifier.preprocessing.channels == 1
        assert_same(classifier, module, photos(32, 32)[..., :1], np.float32(0.5), np.float32(0.5))


def test_bare_weights_of_one_channel_need_one_mean(photos, tmp_path):
    module = timm.create_model("resnet18", in_chans=1, num_classes=3).eval()
    torch.save(module.state_dict(), tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"takes one channel.*give one number for each"):
        patch3d.load_classifier(tmp_path / "a.pt", assume="imagenet")
    classifier = patch3d.load_classifier(tmp_path / "a.pt", mean=0, std=1, input_size=32)
    assert classifier.preprocessing == patch3d.Preprocessing((32, 32), 1.0, channels=1)
    assert_same(classifier, module, photos(32, 32)[..., :1], 0, 1)


@pytest.mark.parametrize(
    ("checkpoint", "keys"),
    [
        (lambda a, b: {"state_dict": a, "state_dict_ema": b}, ["state_dict", "state_dict_ema"]),
        (lambda a, b: {"model": a, "ema": {"module": b, "decay": 0.9}}, ["model", "ema.module"]),
        (
            lambda a, b: {"state_dict": prefixed("model.", a) | prefixed("model_ema.module.", b)},
            ["state_dict.model", "state_dict.model_ema"],
        ),
    ],
)
def test_a_checkpoints_sets_of_weights_are_chosen_by_the_user(
    small_model, tmp_path, photos, checkpoint, keys
):
    trained = safetensors.torch.load_file(small_model / "model.safetensors")
    averaged = trained | {"fc.bias": trained["fc.bias"] + 1}
    others = {"args": argparse.Namespace(rate=1), "optimizer": {"state": {0: {"m": torch.ones(1)}}}}
    torch.save(checkpoint(trained, averaged) | others, tmp_path / "a.ckpt")
    shutil.copy(small_model / "config.json", tmp_path)
    with pytest.raises(ValueError, match=f"--weights_key={keys[0]} or --weights_key={keys[1]}$"):
        patch3d.load_classifier(tmp_path / "a.ckpt")
    first, second = (patch3d.load_classifier(tmp_path / "a.ckpt", weights_key=k) for k in keys)
    np.testing.assert_allclose(second(photos(48, 48)) - first(photos(48, 48)), 1, atol=1e-4)
    with pytest.raises(ValueError, match="holds one set of weights"):
        patch3d.load_classifier(small_model, weights_key=keys[0])


def prefixed(prefix, tensors):
    return {prefix + name: value for name, value in tensors.items()}


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cut_anywhere_is_named(tmp_path, zipped):
    file = tmp_path / "a.pt"
    torch.save({"fc.weight": torch.ones(9, 9)}, file, _use_new_zipfile_serialization=zipped)
    whole = file.read_bytes()
    for length in range(0, len(whole), 29):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.pt is damaged"):
            patch3d.load_classifier(file)


def test_the_mnist_models_have_their_published_accuracy(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits.py").write_text(f"""
from safetensors.torch import load_file
from torch.nn import Conv2d, Flatten, Linear, MaxPool2d, ReLU, Sequential

def loaded(name, layers, *layer_names):
    stored = load_file({str(data)!r} + f"/mnist/{{name}}.safetensors")
    values = [stored[f"{{layer}}.{{part}}"] for layer in layer_names for part in ("weight", "bias")]
    module = Sequential(*layers)
    module.load_state_dict(dict(zip(module.state_dict(), values)))
    return module

def wong():
    layers = [Conv2d(1, 16, 4, 2, 1), ReLU(), Conv2d(16, 32, 4, 2, 1), ReLU(), Flatten()]
    layers += [Linear(1568, 100), ReLU(), Linear(100, 10)]
    return loaded("wong2018_convex", layers, 0, 2, 5, 7)

def trades():
    layers = [Conv2d(1, 32, 3), ReLU(), Conv2d(32, 32, 3), ReLU(), MaxPool2d(2)]
    layers += [Conv2d(32, 64, 3), ReLU(), Conv2d(64, 64, 3), ReLU(), MaxPool2d(2), Flatten()]
    layers += [Linear(1024, 200), ReLU(), Linear(200, 200), ReLU(), Linear(200, 10)]
    names = [f"feature_extractor.conv{{i}}" for i in "1234"]
    names += [f"classifier.fc{{i}}" for i in "123"]
    return loaded("zhang2019_trades", layers, *names)
""")
    digits = np.load(data / "mnist/test.npz")
    for name, published in [("wong", 0.982), ("trades", 0.9948)]:
        model = patch3d.load_classifier(f"python:digits:{name}", mean=0, std=1, input_size=28)
        assert model.preprocessing == patch3d.Preprocessing((28, 28), 1.0, channels=1)
        correct = model(digits["images"][:1000]).argmax(1) == digits["labels"][:1000]
        assert correct.mean() == pytest.approx(published, abs=0.01)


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


@pytest.mark.slow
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
