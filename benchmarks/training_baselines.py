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
from artifact_design.defenses.training.digital import PGD_REACH
from artifact_design.threats.stickers import GREY
from benchmarks.attack_baselines import ascent_sign, classes, sticker_masks
from benchmarks.torch_models import DEVICE, Mode, tensor
from patch3d.models.networks.weights import WEIGHTS, save_model

Model = Callable[[Tensor], Tensor]
"""Maps images in [0, 1], channels first, to logits."""


def training(
    state: ad.TrainState, config: ad.TrainConfig, images: Any, labels: Any, mode: Mode
) -> Callable[[], np.ndarray]:
    """Prepares to train a ResNet-18 from the weights of `state`, one step on each given batch.

    The attack's model has its batch norms folded, as ours has, except where it is compiled.

    Returns:
        A function that trains from those weights, and returns each step's loss.
    """
    defense = config.defense
    assert isinstance(defense, DOADefense | SCOREDefense)
    first_weights = _torch_weights(state)
    inputs = state.spec.inputs
    size = images.shape[2]
    normalize = torchvision.transforms.Normalize(inputs.mean, inputs.std)
    network = torchvision.models.resnet18(num_classes=len(inputs.class_names))
    network.to(DEVICE, memory_format=torch.channels_last)
    frozen = copy.deepcopy(network).eval().requires_grad_(False)
    run_trained = mode.runner(network, size, config.batch_size)
    run_unfolded = mode.runner(frozen, size, config.batch_size)

    def trained(batch: Tensor) -> Tensor:
        return run_trained(normalize(batch))

    def victim_now() -> Model:
        """The network with its present weights, in inference mode."""
        frozen.load_state_dict(network.state_dict())
        run_folded = mode.runner(fuse(frozen).requires_grad_(False).eval(), size)

        def victim(batch: Tensor) -> Tensor:
            compiled = mode.name == "compiled" and batch.requires_grad
            return (run_unfolded if compiled else run_folded)(normalize(batch))

        return victim

    def run() -> np.ndarray:
        network.load_state_dict(first_weights, strict=False)
        optimizer = _optimizer(network, config)
        losses = []
        for batch, truth in zip(tensor(images), classes(labels), strict=True):
            optimizer.zero_grad()
            if isinstance(defense, DOADefense):
                loss = _doa_loss(defense, trained, victim_now(), batch, truth)
            else:
                loss = _score_loss(defense, trained, victim_now(), batch, truth)
            loss.backward()
            optimizer.step()
            losses.append(loss)
        return torch.stack(losses).detach().cpu().numpy()

    return run


def _torch_weights(state: ad.TrainState) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        save_model(Path(folder), state.spec, state.variables)
        return safetensors.torch.load_file(Path(folder, WEIGHTS))


def _optimizer(network: Any, config: ad.TrainConfig) -> Any:
    rate = config.defense.peak_rate
    if isinstance(config.defense, DOADefense):
        return torch.optim.Adam(network.parameters(), rate, fused=True)
    return torch.optim.SGD(
        network.parameters(),
        rate,
        momentum=0.9,
        weight_decay=config.weight_decay,
        nesterov=True,
        fused=True,
    )


def _doa_loss(
    defense: DOADefense, trained: Model, victim: Model, images: Tensor, labels: Tensor
) -> Tensor:
    shape = images.shape[2:]
    placement = Placement.for_images(defense.stickers(shape), shape)
    masks = sticker_masks(victim, images, labels, placement)
    step_size = defense.reach / defense.attack_steps
    attacked = images.masked_fill(masks, GREY)
    for _ in range(defense.attack_steps):
        sign, _ = ascent_sign(victim, attacked, lambda logits: F.cross_entropy(logits, labels))
        attacked = (attacked.detach() + step_size * sign * masks).clamp(0, 1)
    return F.cross_entropy(trained(attacked), labels)


def _score_loss(
    defense: SCOREDefense, trained: Model, victim: Model, images: Tensor, labels: Tensor
) -> Tensor:
    low = (images - defense.epsilon).clamp(min=0)
    high = (images + defense.epsilon).clamp(max=1)
    reference = victim(images).softmax(1)

    def squared_change(logits: Tensor) -> Tensor:
        return ((logits.softmax(1) - reference) ** 2).sum()

    step_size = PGD_REACH * defense.epsilon / defense.attack_steps
    attacked = low + torch.rand_like(images) * (high - low)
    for _ in range(defense.attack_steps):
        sign, _ = ascent_sign(victim, attacked, squared_change)
        attacked = (attacked.detach() + step_size * sign).clamp(low, high)
    on_clean = trained(images).softmax(1)
    on_attacked = trained(attacked).softmax(1)
    truth = F.one_hot(labels, on_clean.shape[1])
    errors = (on_clean - truth) ** 2 + defense.beta * (on_attacked - on_clean) ** 2
    return errors.sum(1).mean()
