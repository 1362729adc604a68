"""The attack, training and synthesis jobs in PyTorch, pyautoattack and kornia."""

import copy
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kornia as K
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from pyautoattack import AutoAttack
from torch import Tensor
from torch.fx.experimental.optimization import fuse

import artifact_design as ad
from artifact_design.attacks.placement import Placement
from artifact_design.augment import AUGMENTATIONS, MAX_FURTHER
from artifact_design.defenses import DOADefense, SCOREDefense
from benchmarks.torch_layers import TorchNetwork
from benchmarks.torch_models import DEVICE, Mode, tensor
from patch3d import Classifier
from patch3d.models.weights import WEIGHTS, save_model

Model = Callable[[Tensor], Tensor]

_BATCH = 108 if DEVICE == "cpu" else 3240


def _labels(labels: Any) -> Tensor:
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
    x, y = tensor(images).contiguous(), _labels(labels)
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
        attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = targets
        attack.apgd.n_iter = attack.apgd_targeted.n_iter = attack.fab.n_iter = (
            config.iterations or 100
        )
        attack.square.n_queries = config.square_queries
        adversarial, _ = attack.run_standard_evaluation(x, y, batch_size=len(y))
        return (model(adversarial).argmax(1) == y).cpu().numpy()

    return run


def _step(model: Model, x: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The sign of the loss's gradient, and the logits."""
    logits = model(x.requires_grad_())
    return torch.autograd.grad(loss(logits), x)[0].sign(), logits.detach()


def _ascent(
    model: Model, x: Tensor, y: Tensor, low: Tensor, high: Tensor, steps: int, size: float
) -> Tensor:
    """Which images survive signed steps within a box. One that falls leaves the batch."""
    alive = torch.arange(len(x), device=DEVICE)
    for _ in range(steps + 1):
        if len(alive):
            sign, logits = _step(model, x, lambda z, y=y: F.cross_entropy(z, y))  # type: ignore[misc]
            x, kept = (x.detach() + size * sign).clamp(low, high), logits.argmax(1) == y
            x, y, low, high, alive = (part[kept] for part in (x, y, low, high, alive))
    return alive


def pgd(
    classifier: Classifier, images: Any, labels: Any, epsilon: float, steps: int, mode: Mode
) -> Callable[[], np.ndarray]:
    model = mode.runner(TorchNetwork(classifier), images.shape[1], len(images))
    x, y = tensor(images), _labels(labels)

    def run() -> np.ndarray:
        low, high = (x - epsilon).clamp(0), (x + epsilon).clamp(max=1)
        start = low + torch.rand_like(x) * (high - low)
        return np.isin(range(len(x)), _ascent(model, start, y, low, high, steps, epsilon / 4).cpu())

    return run


@torch.no_grad()
def _masks(model: Model, x: Tensor, y: Tensor, placement: Placement) -> Tensor:
    corners = torch.tensor(placement.positions(x.shape[2:]), device=DEVICE)
    lines = torch.arange(x.shape[-1], device=DEVICE) - corners[..., None]
    rows, cols = ((lines >= 0) & (lines < placement.side)).unbind(1)
    squares = (rows[:, :, None] & cols[:, None])[:, None]
    masks = torch.zeros_like(x[:, :1], dtype=torch.bool)
    free = torch.ones(len(x), len(corners), dtype=torch.bool, device=DEVICE)
    for _ in range(placement.count):
        losses = torch.full(free.shape, -torch.inf, device=DEVICE)
        for some in free.nonzero().split(_BATCH):
            image, place = some.T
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
    model = mode.runner(TorchNetwork(classifier), images.shape[1], _BATCH)
    x, y, placement = (
        tensor(images),
        _labels(labels),
        Placement.covering(0.05, images.shape[1:3], count),
    )

    def run() -> np.ndarray:
        correct = (model(x).argmax(1) == y).nonzero()[:, 0]
        some, masks = x[correct], _masks(model, x[correct], y[correct], placement)
        start, low, high = (some.masked_fill(masks, value) for value in (0.5, 0.0, 1.0))
        alive = _ascent(model, start, y[correct], low, high, steps, size)
        return np.isin(range(len(x)), correct[alive].cpu())

    return run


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
            masks = _masks(victim, x, y, Placement.covering(defense.area, x.shape[2:]))
            moved = x.masked_fill(masks, 0.5)
            for _ in range(defense.attack_steps):
                sign, _ = _step(victim, moved, lambda z: F.cross_entropy(z, y))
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
            sign, _ = _step(victim, moved, lambda z: ((z.softmax(1) - target) ** 2).sum())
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
        for x, y in zip(tensor(images), _labels(labels), strict=True):
            optimizer.zero_grad()
            losses.append(loss(x, y))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses).detach().cpu().numpy()

    return run


def _augmented(x: Tensor) -> Tensor:
    """The 15 augmentations at the same strengths. Each touches only the images that drew it."""
    count, size = len(x), x.shape[-1]
    order = torch.rand(count, len(AUGMENTATIONS), device=DEVICE).argsort(1)
    active = order <= torch.randint(MAX_FURTHER + 1, (count, 1), device=DEVICE)
    s = dict(zip(AUGMENTATIONS, (torch.rand_like(active, dtype=x.dtype) * active).T, strict=True))

    def u(*shape: int) -> Tensor:
        return 2 * torch.rand(*shape, device=DEVICE) - 1

    zoom, centre = 0.1 * s["shift_zoom"][:, None], torch.full((count, 2), size / 2, device=DEVICE)
    affine = K.geometry.get_affine_matrix2d(
        size * zoom * u(count, 2),
        centre,
        1 + zoom * u(count, 1).expand(-1, 2),
        10 * s["rotation"] * u(count).sign(),
    )
    corners = size * x.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]]).expand(count, -1, -1)
    moved = corners + 0.08 * size * s["perspective"][:, None, None] * u(count, 4, 2)
    matrix = affine @ K.geometry.get_perspective_transform(corners, moved)
    rows = active[:, :3].any(1)
    x[rows] = K.geometry.warp_perspective(
        x[rows], matrix[rows], (size, size), padding_mode="border"
    )
    across = torch.linspace(-0.5, 0.5, size, device=DEVICE)
    down = across[:, None]

    def shadow(x: Tensor, s: Tensor) -> Tensor:
        angle = torch.pi * u(*s.shape)
        beyond = across * angle.cos() + down * angle.sin() - 0.3 * u(*s.shape)
        return x * (1 - 0.5 * s * (0.5 + 12 * beyond).clamp(0, 1))

    def rain(x: Tensor, s: Tensor) -> Tensor:
        lanes = (across + 0.4 * u(*s.shape) * down) * (9 + 2 * u(*s.shape)) + u(*s.shape)
        along = 2.2 * down + 0.37 * lanes.round() ** 2 + u(*s.shape)
        streaks = (1 - 5 * (lanes - lanes.round()).abs()).clamp(0) * (along % 1 < 0.45)
        return x + (0.85 - x) * 0.5 * s * streaks

    def downsample(x: Tensor, s: Tensor) -> Tensor:
        small = K.geometry.rescale(x, 1 / (1 + 2 * float(s[0])), antialias=True)
        return K.geometry.resize(small, (size, size))

    steps: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "shadow": shadow,
        "fog": lambda x, s: x + (0.75 - x) * 0.5 * s * (0.85 + 0.3 * u(*s.shape) * down),
        "rain": rain,
        "darken": lambda x, s: x * (1 - 0.7 * s),
        "brighten": lambda x, s: K.enhance.adjust_brightness(x, 0.3 * s.ravel()),
        "contrast": lambda x, s: K.enhance.adjust_contrast_with_mean_subtraction(
            x, 1 - 0.5 * s.ravel()
        ),
        "color_cast": lambda x, s: x * (1 + 0.15 * s * u(len(x), 3, 1, 1)),
        "motion_blur": lambda x, s: K.filters.motion_blur(
            x, 7, 180 * u(len(x)), 0 * s.ravel(), "replicate"
        ),
        "gaussian_blur": lambda x, s: K.filters.gaussian_blur2d(
            x, 9, 1e-3 + 1.5 * s.view(-1, 1).expand(-1, 2), "replicate"
        ),
        "downsample": downsample,
        "speckle": lambda x, s: x * (1 + 0.15 * s * torch.randn_like(x)),
        "gaussian_noise": lambda x, s: x + 0.08 * s * torch.randn_like(x),
    }
    for name, step in steps.items():
        if (rows := s[name] > 0).any():
            x[rows] = step(x[rows], s[name][rows].view(-1, 1, 1, 1))
    return x.clamp_(0, 1)


def instantiate(views: Any, count: int) -> Callable[[], np.ndarray]:
    """It gets the signs already set into their scenes, and one resolution for each batch."""
    placed = tensor(views).flatten(0, 1).contiguous()

    @torch.no_grad()
    def run() -> np.ndarray:
        rows = (torch.arange(count) % len(placed)).split(256 if DEVICE == "cpu" else 4096)
        return torch.cat([_augmented(placed[some]) for some in rows]).movedim(1, -1).cpu().numpy()

    return run
