"""Trying patches on images over a grid of poses."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.checks import check_patch
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.core.statistics import Rate, rate
from patch3d.data.photos import check_photos
from patch3d.evaluation.trials import check_trials, run_trials
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera, Pose
from patch3d.rendering.poses import PoseGrid
from patch3d.rendering.render import Rig
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The top-1 class of every image at every pose of a grid (-1 for NaN logits)."""

    grid: PoseGrid
    target: int
    predictions: Int[np.ndarray, "n *grid"]

    @property
    def success(self) -> Float[np.ndarray, "*grid"]:
        """At each pose, the share of all images that are classified as the target."""
        return (self.predictions == self.target).mean(0)


def success_rates(sweeps: Sequence[Sweep]) -> list[Rate]:
    """The success at each pose of a shared grid, with intervals, in row-major order."""
    hits = np.stack(
        [(s.predictions == s.target).reshape(len(s.predictions), -1) for s in sweeps], -1
    )
    return [rate(at_pose) for at_pose in hits.swapaxes(0, 1)]


def sweep_poses(
    key: PRNGKeyArray,
    classifier: Classifier,
    patch: Float[ArrayLike, "ph pw channels"],
    images: Float[ArrayLike, "n h w c"],
    target: int | str,
    grid: PoseGrid,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
    progress: Progress = no_progress,
    conditions: Conditions = Conditions(),
) -> Sweep:
    """Tries the patch on every image at every pose of `grid`.

    `key` draws the conditions, and places the patch where the grid leaves x or y
    free. A patch that faces away is not drawn, and the trial still counts.
    """
    view = (camera, side, progress, conditions)
    return sweep_patches(key, classifier, [patch], images, [target], grid, *view)[0]


def sweep_patches(
    key: PRNGKeyArray,
    classifier: Classifier,
    patches: Any,
    images: Float[ArrayLike, "n h w c"],
    targets: Sequence[int | str],
    grid: PoseGrid,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
    progress: Progress = no_progress,
    conditions: Conditions = Conditions(),
) -> list[Sweep]:
    """As `sweep_poses` for each of several patches of one size, which share the clean pass."""
    photos, rig = check_photos(images), Rig(camera, side, conditions)
    textures, indices = list(map(check_patch, patches)), list(map(classifier.class_index, targets))
    if len(textures) != len(indices) or len({texture.shape for texture in textures}) != 1:
        raise InputError(
            f"got {len(indices)} targets for patches of shapes {[t.shape for t in textures]}; "
            "give patches of one shape, and a target for each"
        )
    check_trials(len(photos) * math.prod(grid.shape) * len(indices))
    poses = grid_poses(key, grid, len(photos), camera, side, photos.shape[1:3])
    found = run_trials(key, classifier, jnp.stack(textures), indices, photos, poses, rig, progress)
    return [
        Sweep(grid, index, predictions.reshape(len(photos), *grid.shape))
        for index, predictions in zip(indices, found.predictions, strict=True)
    ]


def grid_poses(
    key: PRNGKeyArray,
    grid: PoseGrid,
    count: int,
    camera: Camera,
    side: float,
    shape: tuple[int, ...],
) -> Pose:
    """The poses that `sweep_poses` tries on `count` images; fields have shape (count, poses)."""

    def for_image(index: Array) -> Pose:
        return grid.sample(jax.random.fold_in(key, index), camera, side, shape)

    return jax.vmap(for_image)(jnp.arange(count))
