"""The patch jobs in PyTorch and ART.

They get their homographies free, and do not anti-alias. `grid_sample` is the kernel behind
kornia's warps; calling it directly saves building the grid twice.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import patch3d
from benchmarks.torch_layers import TorchNetwork
from benchmarks.torch_models import DEVICE, Mode, tensor
from patch3d.core.devices import core_count
from patch3d.models.networks.network import built_in
from patch3d.rendering.geometry import DEFAULT_SIDE, patch_from_image

_BATCH = 8 if DEVICE == "cpu" else 256


def _matrices(poses: patch3d.Pose, size: int) -> Tensor:
    view = (patch3d.Camera(), DEFAULT_SIDE, (size, size))
    found = jax.vmap(jax.vmap(lambda pose: patch_from_image(pose, *view)))(poses)
    return torch.tensor(np.array(found), device=DEVICE)


def _drawn(patch: Tensor, images: Tensor, matrices: Tensor) -> Tensor:
    line = torch.arange(images.shape[-1], device=DEVICE) + 0.5
    pixels = torch.stack(
        [*torch.meshgrid(line, line, indexing="xy"), torch.ones_like(images[0, 0])], -1
    )
    source = pixels.view(-1, 3) @ matrices.mT
    where = (2 * source[..., :2] / source[..., 2:] - 1).view(-1, *pixels.shape[:2], 2)
    texture = torch.cat([patch, torch.ones_like(patch[:1])]).expand(len(matrices), -1, -1, -1)
    layers = F.grid_sample(texture, where, align_corners=False)
    return images * (1 - layers[:, 3:]) + layers[:, :3]


def sweep(
    classifier: patch3d.Classifier, patch: Any, images: Any, poses: patch3d.Pose, mode: Mode
) -> Callable[[], np.ndarray]:
    """It skips hidden poses too."""
    model = mode.runner(TorchNetwork(classifier), images.shape[1], _BATCH)
    matrices, photos, texture = _matrices(poses, images.shape[1]), tensor(images), tensor(patch)

    @torch.no_grad()
    def run() -> np.ndarray:
        found = model(photos).argmax(1, keepdim=True).repeat(1, matrices.shape[1])
        for some in matrices.flatten(2).any(2).nonzero().split(_BATCH):
            image, pose = some.T
            found[image, pose] = model(
                _drawn(texture, photos[image], matrices[image, pose])
            ).argmax(1)
        return found.cpu().numpy()

    return run


def training(
    classifier: patch3d.Classifier, images: Any, targets: list[int], poses: patch3d.Pose, mode: Mode
) -> Callable[[], np.ndarray]:
    """Adam on -log p(target), for poses of shape (steps, batch). Returns RGB patches."""
    matrices, photos = _matrices(poses, images.shape[1]), tensor(images)
    steps, batch = matrices.shape[:2]
    together = min(max(_BATCH // batch, 1), len(targets))
    model = mode.runner(TorchNetwork(classifier), images.shape[1], together * batch)

    def run() -> np.ndarray:
        patches = torch.full((len(targets), 3, 64, 64), 0.5, device=DEVICE, requires_grad=True)
        optimizer = torch.optim.Adam([patches], 0.05)
        for step in range(steps):
            some = photos[(step * batch + torch.arange(batch)) % len(photos)]
            optimizer.zero_grad()
            for group in torch.arange(len(targets)).split(together):
                drawn = torch.cat([_drawn(patches[i], some, matrices[step]) for i in group])
                labels = torch.tensor(targets, device=DEVICE)[group].repeat_interleave(batch)
                (len(group) * F.cross_entropy(model(drawn), labels)).backward()
            optimizer.step()
            patches.data.clamp_(0, 1)
        return patches.detach().movedim(1, -1).cpu().numpy()

    return run


def art(
    classifier: patch3d.Classifier, images: Any, target: int, batch: int, steps: int
) -> Callable[[], np.ndarray]:
    """ART's attack with a square patch of the same size, on timm's model as it comes."""
    import timm
    from art.attacks.evasion import AdversarialPatchPyTorch
    from art.estimators.classification import PyTorchClassifier

    inputs = built_in(classifier, "ART").spec.inputs
    shape, scale = (3, *images.shape[1:3]), 55 / 224
    estimator = PyTorchClassifier(
        *(
            timm.create_model("resnet50.tv_in1k", pretrained=True),
            torch.nn.CrossEntropyLoss(),
            shape,
            classifier.num_classes,
        ),
        clip_values=(0, 1),
        preprocessing=(np.array(inputs.mean, "f"), np.array(inputs.std, "f")),
        device_type="gpu" if DEVICE == "cuda" else "cpu",
    )
    photos = np.resize(images.transpose(0, 3, 1, 2), (batch * steps, *shape))
    labels = np.eye(classifier.num_classes, dtype=np.float32)[[target] * len(photos)]

    def run() -> np.ndarray:
        attack = AdversarialPatchPyTorch(
            estimator,
            **{"rotation_max": 0.0, "scale_min": scale, "scale_max": scale, "learning_rate": 0.05},
            **{"max_iter": 1, "batch_size": batch, "patch_shape": (3, 64, 64)},
            **{"patch_type": "square", "verbose": False},
        )
        return attack.generate(photos, labels)[0].transpose(1, 2, 0)[None]

    return run


def loading(files: list[Path]) -> Callable[[], np.ndarray]:
    """With a thread for each core, which starts sooner than a `DataLoader`'s processes."""
    from torchvision.datasets.folder import pil_loader
    from torchvision.transforms import functional

    def read(file: Path) -> np.ndarray:
        return np.asarray(functional.center_crop(functional.resize(pil_loader(file), 256), 224))

    def run() -> np.ndarray:
        with ThreadPoolExecutor(core_count()) as pool:
            return np.stack(list(pool.map(read, files)))

    return run
