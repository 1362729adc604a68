"""The attacks in PyTorch and pyautoattack."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pyautoattack import AutoAttack
from torch import Tensor

import artifact_design as ad
from artifact_design.attacks.physical.placement import Placement
from artifact_design.threats.stickers import Stickers
from benchmarks.torch_layers import TorchNetwork
from benchmarks.torch_models import DEVICE, Mode, tensor
from patch3d import Classifier

Model = Callable[[Tensor], Tensor]

_BATCH = 108 if DEVICE == "cpu" else 3240


def classes(labels: Any) -> Tensor:
    """Labels as PyTorch's losses take them."""
    return torch.tensor(np.asarray(labels), device=DEVICE).long()


def autoattack(
    classifier: Classifier,
    images: Any,
    labels: Any,
    config: ad.AttackConfig,
    mode: Mode,
    seed: int = 0,
) -> Callable[[], np.ndarray]:
    """Which images survive pyautoattack's attacks of those names, with its standard settings."""
    model = mode.runner(TorchNetwork(classifier), images.shape[1])
    x = tensor(images).contiguous()
    y = classes(labels)
    np.testing.assert_allclose(
        TorchNetwork(classifier).to(DEVICE)(x).cpu(),
        classifier(images),
        atol=0.02 if DEVICE == "cuda" else 1e-3,
    )
    logging.getLogger("auto-attack").setLevel(logging.ERROR)

    def run() -> np.ndarray:
        attack = AutoAttack(
            model, norm=config.norm.capitalize(), eps=config.epsilon, seed=seed, device=DEVICE
        )
        attack.attacks_to_run = [name.replace("_", "-") for name in config.names]
        targets = min(9, classifier.num_classes - 1)
        for targeted in (attack.apgd_targeted, attack.fab):
            targeted.n_target_classes = targets
        for with_gradients in (attack.apgd, attack.apgd_targeted, attack.fab):
            with_gradients.n_iter = config.iterations or 100
        attack.square.n_queries = config.square_queries
        adversarial, _ = attack.run_standard_evaluation(x, y, batch_size=len(y))
        return (model(adversarial).argmax(1) == y).cpu().numpy()

    return run


def ascent_sign(model: Model, x: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The sign of the loss's gradient, and the logits."""
    logits = model(x.requires_grad_())
    (gradient,) = torch.autograd.grad(loss(logits), x)
    return gradient.sign(), logits.detach()


def _ascent(
    model: Model, x: Tensor, y: Tensor, low: Tensor, high: Tensor, steps: int, size: float
) -> Tensor:
    """Which images survive signed steps within a box. One that falls leaves the batch."""
    alive = torch.arange(len(x), device=DEVICE)
    for _ in range(steps + 1):
        if len(alive):
            sign, logits = ascent_sign(model, x, lambda z, y=y: F.cross_entropy(z, y))  # type: ignore[misc]
            x = (x.detach() + size * sign).clamp(low, high)
            kept = logits.argmax(1) == y
            x, y, low, high, alive = (part[kept] for part in (x, y, low, high, alive))
    return alive


def pgd(
    classifier: Classifier, images: Any, labels: Any, epsilon: float, steps: int, mode: Mode
) -> Callable[[], np.ndarray]:
    """Which images survive PGD in Linf, from a random start and in steps of epsilon / 4."""
    model = mode.runner(TorchNetwork(classifier), images.shape[1], len(images))
    x = tensor(images)
    y = classes(labels)

    def run() -> np.ndarray:
        low = (x - epsilon).clamp(0)
        high = (x + epsilon).clamp(max=1)
        start = low + torch.rand_like(x) * (high - low)
        alive = _ascent(model, start, y, low, high, steps, epsilon / 4)
        return np.isin(range(len(x)), alive.cpu())

    return run


@torch.no_grad()
def sticker_masks(model: Model, x: Tensor, y: Tensor, placement: Placement) -> Tensor:
    """What `Placement.masks` finds, with a whole pass for each free position."""
    corners = torch.tensor(placement.positions(x.shape[2:]), device=DEVICE)
    lines = torch.arange(x.shape[-1], device=DEVICE) - corners[..., None]
    rows, cols = ((lines >= 0) & (lines < placement.side)).unbind(1)
    squares = (rows[:, :, None] & cols[:, None])[:, None]
    masks = torch.zeros_like(x[:, :1], dtype=torch.bool)
    free = torch.ones(len(x), len(corners), dtype=torch.bool, device=DEVICE)
    for _ in range(placement.threat.count):
        losses = torch.full(free.shape, -torch.inf, device=DEVICE)
        for trials in free.nonzero().split(_BATCH):
            image, place = trials.T
            covered = x[image].masked_fill_(masks[image] | squares[place], 0.5)
            losses[image, place] = F.cross_entropy(model(covered), y[image], reduction="none")
        best = losses.argmax(1)
        masks |= squares[best]
        free &= ((corners - corners[best, None]).abs() >= placement.side).any(-1)
    return masks


def stickers(
    classifier: Classifier,
    images: Any,
    labels: Any,
    count: int,
    steps: int,
    size: float,
    mode: Mode,
) -> Callable[[], np.ndarray]:
    """Which images survive `count` placed stickers on 5% of their area."""
    model = mode.runner(TorchNetwork(classifier), images.shape[1], _BATCH)
    x = tensor(images)
    y = classes(labels)
    shape = images.shape[1:3]
    placement = Placement.for_images(Stickers.covering(0.05, shape, count), shape)

    def run() -> np.ndarray:
        correct = (model(x).argmax(1) == y).nonzero()[:, 0]
        attacked = x[correct]
        masks = sticker_masks(model, x[correct], y[correct], placement)
        start, low, high = (attacked.masked_fill(masks, value) for value in (0.5, 0.0, 1.0))
        alive = _ascent(model, start, y[correct], low, high, steps, size)
        return np.isin(range(len(x)), correct[alive].cpu())

    return run
