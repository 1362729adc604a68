"""SCORE and DOA training in PyTorch."""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torch.fx.experimental.optimization import fuse

import artifact_design as ad
from artifact_design.attacks.physical.placement import Placement
from artifact_design.defenses.training import DOADefense, SCOREDefense
from artifact_design.threats.stickers import Stickers
from benchmarks.attack_baselines import ascent_sign, classes, sticker_masks
from benchmarks.torch_models import DEVICE, Mode, tensor
from patch3d.models.networks.weights import WEIGHTS, save_model


def training(
    state: ad.TrainState, config: ad.TrainConfig, images: Any, labels: Any, mode: Mode
) -> Callable[[], np.ndarray]:
    """Each step's loss, on given batches. In eager mode the attack's model has its norms folded."""
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), state.spec, state.variables)
        first = safetensors.torch.load_file(Path(folder, WEIGHTS))
    network = torchvision.models.resnet18(num_classes=len(state.spec.inputs.class_names))
    normalize = torchvision.transforms.Normalize(state.spec.inputs.mean, state.spec.inputs.std)
    network.to(DEVICE, memory_format=torch.channels_last)
    frozen, defense, size = (
        copy.deepcopy(network).eval().requires_grad_(False),
        config.defense,
        images.shape[2],
    )
    trained, unfolded = (mode.runner(each, size, config.batch_size) for each in (network, frozen))

    def loss(x: Tensor, y: Tensor) -> Tensor:
        frozen.load_state_dict(network.state_dict())
        folded = mode.runner(fuse(frozen).requires_grad_(False).eval(), size)

        def victim(x: Tensor) -> Tensor:
            compiled = mode.name == "compiled" and x.requires_grad
            return (unfolded if compiled else folded)(normalize(x))

        if isinstance(defense, DOADefense):
            threat = Stickers.covering(defense.area, x.shape[2:])
            masks = sticker_masks(victim, x, y, Placement.for_images(threat, x.shape[2:]))
            moved = x.masked_fill(masks, 0.5)
            for _ in range(defense.attack_steps):
                sign, _ = ascent_sign(victim, moved, lambda z: F.cross_entropy(z, y))
                moved = (
                    moved.detach() + defense.reach / defense.attack_steps * sign * masks
                ).clamp(0, 1)
            return F.cross_entropy(trained(normalize(moved)), y)
        assert isinstance(defense, SCOREDefense)
        low, high, target = (
            (x - defense.epsilon).clamp(0),
            (x + defense.epsilon).clamp(max=1),
            victim(x).softmax(1),
        )
        moved = low + torch.rand_like(x) * (high - low)
        for _ in range(defense.attack_steps):
            sign, _ = ascent_sign(victim, moved, lambda z: ((z.softmax(1) - target) ** 2).sum())
            moved = (moved.detach() + 2.5 * defense.epsilon / defense.attack_steps * sign).clamp(
                low, high
            )
        clean, attacked = (trained(normalize(each)).softmax(1) for each in (x, moved))
        errors = (clean - F.one_hot(y, clean.shape[1])) ** 2 + defense.beta * (
            attacked - clean
        ) ** 2
        return errors.sum(1).mean()

    def run() -> np.ndarray:
        network.load_state_dict(first, strict=False)
        optimizer: Any = (
            torch.optim.Adam(network.parameters(), defense.peak_rate, fused=True)
            if isinstance(defense, DOADefense)
            else torch.optim.SGD(
                network.parameters(),
                defense.peak_rate,
                0.9,
                weight_decay=5e-4,
                nesterov=True,
                fused=True,
            )
        )
        losses = []
        for x, y in zip(tensor(images), classes(labels), strict=True):
            optimizer.zero_grad()
            losses.append(loss(x, y))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses).detach().cpu().numpy()

    return run
