"""Both papers together: a pose-robust sticker on each sign, seen along a drive-past.

The sign with its sticker is one patch, of which only the sticker may change. The camera
follows the sign and zooms to keep its size, as a detector's crops would.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from artifact_design.scene_files import load_scenes
from artifact_design.scenes import HELD_OUT, Scenes
from artifact_design.standard import Standard
from patch3d.conditions import Conditions
from patch3d.core.classifier import Classifier
from patch3d.core.errors import InputError
from patch3d.core.settings import Settings, option
from patch3d.geometry import Camera
from patch3d.optimize import Surfaces, optimize_patches
from patch3d.poses import DrivePast, PoseRange
from patch3d.sweep import Sweep, sweep_patches

CAMERA = Camera(aim="patch", fill=0.75)
_MOUNTING = PoseRange(yaw_deg=(-5, 5), pitch_deg=(-5, 5), roll_deg=(-5, 5))
_SHRINK = 3  # A sign's canvas has this many pixels for each texel.


@dataclasses.dataclass(frozen=True)
class DriveConfig(Settings):
    drive: DrivePast = DrivePast()
    sign_mm: float = option(600.0, "The side of a sign's canvas, in a drive-past.", 1, 10**5)
    sticker_side: float = option(0.25, "Its sticker's side, as a share of that.", 0.02, 1)
    sticker_targets: int = option(3, "The most classes that each sign is made to imitate.", 1, 500)
    sticker_steps: int = option(200, "Optimiser steps for each sticker.", 1, 10**6)
    drive_points: int = option(13, "Positions along the drive.", 2, 10**4)
    drive_images: int = option(32, "Draws of a held-out scene and its light.", 1, 10**5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.drive.drive_start is None and self.values() != _DEFAULTS:
            raise InputError("drive_start is missing; the settings that go with it need it")


_DEFAULTS = DrivePast().values() | {
    field.name: field.default for field in dataclasses.fields(DriveConfig)[1:]
}


class DriveResult(NamedTuple):
    """For each pair of a sign and the class that it imitates.

    Attributes:
        signs: RGBA, with their stickers.
        attacked: Sweeps of those along the drive, with that class as the target.
        plain: The same without the stickers.
    """

    labels: list[int]
    signs: Float[np.ndarray, "pairs r r 4"]
    attacked: list[Sweep]
    plain: list[Sweep]


def pairs(standard: Standard, most: int) -> list[tuple[int, int]]:
    """Each class with the next ones of its outline, or with the next of all if it has no like."""
    shapes, found = standard.shapes, []
    for label, shape in enumerate(shapes):
        others = np.roll(np.arange(len(shapes)), -label)[1:]
        alike = others[shapes[others] == shape]
        found += [(label, int(target)) for target in (alike if len(alike) else others)[:most]]
    return found


def _surface(picture: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The sign as a texture, and a square on it around its centre of area."""
    size = len(picture) // _SHRINK
    texture = picture.reshape(size, _SHRINK, size, _SHRINK, 4).mean((1, 3))
    texture[..., :3] /= texture[..., 3:].clip(1e-6)
    inside, length = texture[..., 3] > 0.5, max(round(side * size), 1)
    first = np.round(np.argwhere(inside).mean(0) + 0.5 - length / 2)
    rows, cols = ((np.arange(size) >= at) & (np.arange(size) < at + length) for at in first)
    return texture.clip(0, 1), rows[:, None] & cols & inside


def drive_past_attack(
    key: PRNGKeyArray,
    classifier: Classifier,
    standard: Standard,
    scenes: Scenes | str | None = None,
    **settings: Any,
) -> DriveResult:
    """Trains the stickers in the training scenes, and sweeps them in the held-out ones.

    `settings` are `DriveConfig`'s and `DrivePast`'s. `patch3d.mast` scores the sweeps.
    """
    config = DriveConfig().updated({"drive_start": 30.0} | settings)
    scenes = scenes if isinstance(scenes, Scenes) else load_scenes(scenes or "paper", standard)
    labels, targets = map(list, zip(*pairs(standard, config.sticker_targets), strict=True))
    own = [_surface(sign.painted(), config.sticker_side) for sign in standard.signs]
    pictures, areas = (np.stack(part) for part in zip(*own, strict=True))
    lights, blurs = np.asarray(scenes.lights).mean(-1), np.asarray(scenes.blurs)
    conditions = Conditions(
        patch_light=(lights.min(), lights.max()),
        color_shift=0.05,
        blur_px=(blurs.min(), blurs.max()),
        noise=(0, 0.04),
    )
    backgrounds = np.asarray(scenes.backgrounds).swapaxes(0, 1)
    seen, held_out = (
        part.reshape(-1, *part.shape[2:]) for part in np.split(backgrounds, [-HELD_OUT])
    )
    side, (train_key, test_key) = config.sign_mm / 1000, jax.random.split(key)
    signs = optimize_patches(
        *(train_key, classifier, seen, targets, [config.drive.poses(_MOUNTING)], CAMERA),
        surfaces=Surfaces(pictures[labels], areas[labels]),
        steps=config.sticker_steps,
        side=side,
        resolution=pictures.shape[1],
        **conditions.values(),
    ).patch[0]
    signs = np.round(255 * np.asarray(signs)) / np.float32(255)
    images = np.resize(held_out, (config.drive_images, *held_out.shape[1:]))
    sweeps = sweep_patches(
        *(test_key, classifier, [*signs, *pictures], images, [*targets, *range(len(pictures))]),
        *(config.drive.grid(config.drive_points), CAMERA, side),
        conditions=conditions,
    )
    plain = [
        dataclasses.replace(sweeps[len(signs) + label], target=target)
        for label, target in zip(labels, targets, strict=True)
    ]
    return DriveResult(labels, signs, sweeps[: len(signs)], plain)
