"""The data set's augmentations in kornia."""

from collections.abc import Callable
from typing import Any

import kornia as K
import numpy as np
import torch
from torch import Tensor

from artifact_design.synthesis.augment import AUGMENTATIONS, MAX_FURTHER
from benchmarks.torch_models import DEVICE, tensor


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
