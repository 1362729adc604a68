"""Both papers together: a pose-robust sticker on each sign, seen along a drive-past.

The sign with its sticker is one patch, of which only the sticker may change. The camera
follows the sign and zooms to keep its size, as a detector's crops would.
"""

import dataclasses
from typing import NamedTuple, TypedDict, Unpack

import jax
import numpy as np
import scipy  # Its slow submodules load on first use.
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from artifact_design.signs.drawings import RESOLUTION
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import HELD_OUT, Scenes
from patch3d.core.keywords import lists_settings
from patch3d.core.settings import Settings, option
from patch3d.core.statistics import Rate, grouped_interval, rate
from patch3d.core.warp import from_unit_square
from patch3d.evaluation.metrics import mast_by_image
from patch3d.evaluation.sweep import Sweep, sweep_patches, verdicts_by_pose
from patch3d.optimization.api import optimize_patches
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import Surfaces
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import DrivePast, PoseRange
from patch3d.victims.classifier import Classifier

CAMERA = Camera(aim="patch", fill=0.75)
_MOUNTING = PoseRange(yaw_deg=(-5, 5), pitch_deg=(-5, 5), roll_deg=(-5, 5))
_HALO = 2  # Pixels around a photographed sign that its blur, or a loose box, may tint.
_SHRINK = 3  # A sign's canvas has this many pixels for each texel.


@dataclasses.dataclass(frozen=True)
class DriveConfig(Settings):
    """The drive, the sign's size, and how its stickers are trained and tested."""

    drive: DrivePast = DrivePast()
    sign_mm: float = option(
        600.0, "The side of a sign's canvas in a drive-past, in millimetres.", 1, 10**5
    )
    sticker_side: float = option(
        0.25, "The side of a sticker in a drive-past, as a share of the sign's.", 0.02, 1
    )
    sticker_targets: int = option(3, "The most classes that each sign is made to imitate.", 1, 500)
    sticker_steps: int = option(200, "Optimiser steps for each sticker.", 1, 10**6)
    drive_points: int = option(13, "Positions along the drive.", 2, 10**4)
    drive_images: int = option(32, "Draws of a held-out scene and its light.", 1, 10**5)

    @property
    def enabled(self) -> bool:
        """Whether a drive-past was asked for."""
        return self.drive.enabled

    def unused(self) -> dict[str, str]:
        if self.enabled:
            return {}
        return dict.fromkeys(self.declared().keys() - {"drive_start"}, "drive_start is missing")


class DriveKeywords(TypedDict, total=False):
    """The fields of `DriveConfig` and of its `DrivePast`, as keywords."""

    drive_start: float
    drive_end: float
    drive_offset: float
    drive_height: float
    sign_mm: float
    sticker_side: float
    sticker_targets: int
    sticker_steps: int
    drive_points: int
    drive_images: int


_DEFAULT_DRIVE = DriveConfig(DrivePast(drive_start=30.0))


class DriveResult(NamedTuple):
    """For each pair of a sign and the class that it imitates.

    Attributes:
        signs: RGBA, with their stickers.
        attacked: Sweeps of those along the drive, with that class as the target.
        plain: The same without the stickers.
        scenes: The held-out scene of each of the sweeps' images. Many images share one, so
            the intervals here count scenes, where `patch3d.mast_interval` would count images.
    """

    labels: list[int]
    signs: Float[np.ndarray, "pairs r r 4"]
    attacked: list[Sweep]
    plain: list[Sweep]
    scenes: Int[np.ndarray, " n"]

    def mast_interval(self) -> tuple[float, float]:
        """A 95% interval for the stickers' mAST, over the draw of scenes."""
        scores = np.mean([mast_by_image(sweep) for sweep in self.attacked], 0)
        return self._interval(scores)

    def success_rates(self) -> list[Rate]:
        """The stickers' success at each position, with a 95% interval over the draw of scenes."""
        rates = []
        for at_position in verdicts_by_pose(self.attacked):
            success = rate(at_position)
            success["low"], success["high"] = self._interval(at_position.mean(1))
            rates.append(success)
        return rates

    def _interval(self, shares: Float[np.ndarray, " n"]) -> tuple[float, float]:
        """However often a scene is drawn, it counts for at most one trial of each sticker."""
        trials = len(np.unique(self.scenes)) * len(self.attacked)
        low, high = grouped_interval(shares, self.scenes, trials)
        mean = float(shares.mean())
        return min(low, mean), max(high, mean)


def pairs(standard: Standard, most: int) -> list[tuple[int, int]]:
    """Each class with the next ones of its outline, or with the next of all if it has no like."""
    shapes = standard.shapes
    chosen = []
    for label, shape in enumerate(shapes):
        others = np.roll(np.arange(len(shapes)), -label)[1:]
        alike = others[shapes[others] == shape]
        targets = alike if len(alike) else others
        chosen += [(label, int(target)) for target in targets[:most]]
    return chosen


def _surface(picture: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """The sign as a texture, and a square on it around its centre of area."""
    size = len(picture) // _SHRINK
    texture = picture.reshape(size, _SHRINK, size, _SHRINK, 4).mean((1, 3))
    texture[..., :3] /= texture[..., 3:].clip(1e-6)
    inside = texture[..., 3] > 0.5
    length = max(round(side * size), 1)
    corner = np.round(np.argwhere(inside).mean(0) + 0.5 - length / 2)
    rows, cols = ((np.arange(size) >= at) & (np.arange(size) < at + length) for at in corner)
    return texture.clip(0, 1), rows[:, None] & cols & inside


def _conditions(scenes: Scenes, chosen: slice) -> Conditions:
    """The range of light and blur in the chosen scenes of each blank."""
    lights = np.asarray(scenes.lights)[:, chosen].mean(-1)
    blurs = np.asarray(scenes.blurs)[:, chosen]
    return Conditions(
        patch_light=(lights.min(), lights.max()),
        color_shift=0.05,
        blur_px=(blurs.min(), blurs.max()),
        noise=(0, 0.04),
    )


def without_signs(scenes: Scenes, standard: Standard) -> Float[np.ndarray, "shapes m h w 3"]:
    """The backgrounds, with each sign's place filled from its surroundings.

    A photo still shows its own sign there, which one of another outline or pose would not cover.
    """
    blanks = standard.distinct_blanks
    backgrounds = np.array(scenes.backgrounds[: len(blanks)])
    height, width = backgrounds.shape[2:4]
    corners = scenes.corners[: len(blanks)] * np.array([width, height])
    image_from_canvas = np.asarray(jax.vmap(jax.vmap(from_unit_square))(corners))
    for shape, blank in enumerate(blanks):
        y, x = (np.argwhere(blank.pixels[..., 3] > 0) + 0.5).T / RESOLUTION
        ink = np.stack([x, y, np.ones_like(x)])
        for index, matrix in enumerate(image_from_canvas[shape]):
            mapped = matrix @ ink
            cols, rows = (mapped[:2] / mapped[2]).astype(int)
            place = np.zeros((height, width), bool)
            place[rows.clip(0, height - 1), cols.clip(0, width - 1)] = True
            backgrounds[shape, index] = _filled(backgrounds[shape, index], place)
    return backgrounds


def _filled(image: Float[np.ndarray, "h w 3"], place: Bool[np.ndarray, "h w"]) -> np.ndarray:
    hidden = scipy.ndimage.binary_dilation(place, iterations=_HALO)
    if hidden.all():
        return np.full_like(image, 0.5)
    nearest = scipy.ndimage.distance_transform_edt(
        hidden, return_distances=False, return_indices=True
    )
    smooth = scipy.ndimage.gaussian_filter(image[tuple(nearest)], (1, 1, 0))
    return np.where(hidden[..., None], smooth, image)


@lists_settings(_DEFAULT_DRIVE)
def drive_past_attack(
    key: PRNGKeyArray,
    classifier: Classifier,
    standard: Standard,
    scenes: Scenes | str | None = None,
    *,
    config: DriveConfig = _DEFAULT_DRIVE,
    **settings: Unpack[DriveKeywords],
) -> DriveResult:
    """Trains a sticker for each sign and target, and sweeps it along a drive-past.

    Args:
        key: The source of every random draw.
        classifier: A model of the standard's classes.
        standard: The signs.
        scenes: Scenes, or their name or file for `load_scenes`. The stickers are trained in the
            training scenes, and swept in the held-out ones.
        config: Settings, which the keywords override. Without a `drive_start`, it is 30 metres.

    Returns:
        The signs with their stickers, and sweeps with and without them for `patch3d.mast`.
    """
    start = {} if config.enabled else {"drive_start": _DEFAULT_DRIVE.drive.drive_start}
    config = config.updated({**start, **settings})
    scenes = as_scenes(scenes, standard)
    chosen = pairs(standard, config.sticker_targets)
    labels = [label for label, _ in chosen]
    targets = [target for _, target in chosen]
    surfaces = [_surface(sign.painted(), config.sticker_side) for sign in standard.signs]
    pictures, areas = (np.stack(part) for part in zip(*surfaces, strict=True))
    backgrounds = without_signs(scenes, standard).swapaxes(0, 1)
    seen, held_out = (
        part.reshape(-1, *part.shape[2:]) for part in np.split(backgrounds, [-HELD_OUT])
    )
    side = config.sign_mm / 1000
    train_key, test_key = jax.random.split(key)

    training = PatchConfig(
        steps=config.sticker_steps,
        side=side,
        resolution=pictures.shape[1],
        conditions=_conditions(scenes, np.s_[:-HELD_OUT]),
    )
    trained = optimize_patches(
        train_key,
        classifier,
        seen,
        targets,
        poses=[config.drive.poses(_MOUNTING)],
        camera=CAMERA,
        surfaces=Surfaces(pictures[labels], areas[labels]),
        config=training,
    )
    signs = np.round(255 * np.asarray(trained.patch[0])) / np.float32(255)  # As they would print.

    drawn_scenes = np.arange(config.drive_images) % len(held_out)
    sweeps = sweep_patches(
        test_key,
        classifier,
        patches=[*signs, *pictures],
        images=held_out[drawn_scenes],
        targets=[*targets, *range(len(pictures))],
        grid=config.drive.grid(config.drive_points),
        camera=CAMERA,
        side=side,
        conditions=_conditions(scenes, np.s_[:]),
    )
    attacked = sweeps[: len(signs)]
    without_stickers = sweeps[len(signs) :]
    plain = [without_stickers[label].predicting(target) for label, target in chosen]
    return DriveResult(labels, signs, attacked, plain, drawn_scenes)
