"""Logits and input gradients against PyTorch, on the same weights file."""

from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import patch3d
from patch3d.data.images import read_photos
from patch3d.data.listing import list_images
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.architectures.resnet import ResNet
from patch3d.models.networks.network import Network
from patch3d.models.networks.weights import save_model, to_variables
from patch3d.models.networks.windowed import Recording
from patch3d.models.tensor_files import read_tensors

torch = pytest.importorskip("torch")

from tests.patch3d.models.networks.torch_resnet import TorchResNet  # noqa: E402

pytestmark = pytest.mark.usefixtures("quick_compiling")


def worst_error(got, want):
    got, want = (np.asarray(a).reshape(len(a), -1) for a in (got, want))
    return (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max()


def by_torch(model, images):
    x = torch.tensor(images).permute(0, 3, 1, 2).requires_grad_()
    logits = model(x)
    logits.log_softmax(1)[:, 1].sum().backward()
    return logits.detach().numpy(), x.grad.permute(0, 2, 3, 1).numpy()


class Decisions(Recording):
    """Keeps what the rectifiers and the pooling saw."""

    def __init__(self, weights):
        super().__init__(weights)
        self.seen = []

    def relu(self, x):
        self.seen.append(x)
        return super().relu(x)

    def max_pool(self, x, size, stride):
        self.seen.append(x)
        return super().max_pool(x, size, stride)


@jax.jit
def by_jax(network, images):
    def loss(images):
        model = network.model
        layers = Decisions(model.weights)
        logits = model.spec.run(layers, model.spec.maps(images))
        return jax.nn.log_softmax(logits)[:, 1].sum(), (logits, layers.seen)

    return jax.grad(loss, has_aux=True)(images)


def assert_parity(file, images, monkeypatch):
    """A network's gradient jumps where a rectifier or a pooling switches, and float32 rounding
    switches a few, also between PyTorch's own float32 and float64. So the gradient is compared
    in float32 with PyTorch held to our switches, and in float64 with nothing held."""
    spec = patch3d.load_classifier(file).model.spec
    variables = to_variables(read_tensors(Path(file))[0], spec, file)
    network, oracle = Network.from_variables(spec, variables), TorchResNet(file)
    gradient, (logits, seen) = by_jax(network, images)
    errors = {"logits": worst_error(logits, by_torch(oracle, images)[0])}

    seen = [torch.tensor(np.array(x)).permute(2, 3, 0, 1) for x in seen]
    _, winners = torch.nn.functional.max_pool2d(seen.pop(0), 3, 2, 1, return_indices=True)
    with monkeypatch.context() as held:
        held.setattr(torch.Tensor, "relu_", lambda x: x * (seen.pop(0) > 0))
        held.setattr(
            torch.nn.functional,
            "max_pool2d",
            lambda x, *_: x.flatten(2).gather(2, winners.flatten(2)).view(winners.shape),
        )
        errors["float32 gradient"] = worst_error(gradient, by_torch(oracle, images)[1])

    with jax.enable_x64():
        network = Network.from_variables(spec, jax.tree.map(jnp.float64, variables))
        gradient = np.asarray(by_jax(network, images.astype(float))[0])
    oracle = TorchResNet(file, dtype=torch.float64)
    errors["float64 gradient"] = worst_error(gradient, by_torch(oracle, images.astype(float))[1])
    assert max(errors.values()) < 1e-4, errors


@pytest.mark.slow
def test_random_resnet_matches_at_an_odd_and_an_even_size(
    random_model, photos, tmp_path, monkeypatch
):
    monkeypatch.setitem(ARCHITECTURES, "two_blocks", ResNet((1, 1), bottleneck=False))
    save_model(tmp_path, *random_model("two_blocks"))
    assert_parity(tmp_path / "model.safetensors", photos(75, 64)[1:5], monkeypatch)


@pytest.mark.slow
def test_pretrained_resnet_matches_on_real_photos(data, monkeypatch):
    name = "timm/resnet50.tv_in1k"
    how = patch3d.load_classifier(name).preprocessing
    images = read_photos(list_images(data / "imagenet_sample")[::250], how) / np.float32(255)
    assert_parity(huggingface_hub.hf_hub_download(name, "model.safetensors"), images, monkeypatch)


@pytest.mark.slow
def test_default_model_recognises_real_photos_by_their_folders(data, tmp_path):
    for folder in sorted((data / "imagenet_sample").glob("n*"))[::63]:
        (tmp_path / folder.name).symlink_to(folder)
    classifier = patch3d.load_classifier()
    photos = patch3d.load_images(tmp_path, classifier)
    assert photos.labels.tolist() == list(range(0, 1000, 63))
    assert (classifier(photos.images).argmax(1) == photos.labels).mean() >= 0.75
    assert classifier.class_index("toaster") == 859
