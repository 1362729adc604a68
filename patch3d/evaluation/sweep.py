"""Trying patches on images over a grid of poses."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from patch3d.core.checks import check_patch
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.core.statistics import Rate, rate
from patch3d.data.photos import check_photos
from patch3d.evaluation.trials import Outcomes, check_trials, run_trials
from patch3d.goals.aim import DEFAULT_GOAL, Aim
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import Camera, Pose
from patch3d.rendering.poses import PoseGrid
from patch3d.rendering.rig import HasRig, Rig, chosen_rig
from patch3d.victims.victim import Victim


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """One patch's trials on `n` images, at every pose of a grid.

    Attributes:
        grid: The poses.
        target: The patch's class, or None if its goal has no target.
        predictions: The victim's class in each trial, of shape (n, *grid.shape). It is -1 where
            the victim's outputs were not numbers.
        verdicts: Whether each trial met the goal. To set them, pass `judged`. Otherwise a trial
            succeeds where the prediction is `target`, so a copy with a new target is judged anew.
    """

    grid: PoseGrid
    target: int | None
    predictions: np.ndarray
    judged: dataclasses.InitVar[np.ndarray | None] = None
    verdicts: Any = dataclasses.field(init=False)

    def __post_init__(self, judged: np.ndarray | None) -> None:
        if judged is None and self.target is None:
            raise InputError("the sweep has no target to judge its predictions by; give judged")
        verdicts = self.predictions == self.target if judged is None else judged
        object.__setattr__(self, "verdicts", verdicts)

    @staticmethod
    def of(grid: PoseGrid, target: int | None, outcomes: Outcomes) -> "Sweep":
        """From one patch's outcomes of shape (n, poses), with the poses in row-major order."""
        shape = (len(outcomes.verdicts), *grid.shape)
        return Sweep(
            grid, target, outcomes.predictions.reshape(shape), outcomes.verdicts.reshape(shape)
        )

    @property
    def success(self) -> Any:
        """At each pose, the share of images on which the goal is met. It is shaped as `grid`."""
        return self.verdicts.mean(0)

    def predicting(self, label: int) -> "Sweep":
        """The same trials, which now succeed where the prediction is the class `label`."""
        return Sweep(self.grid, label, self.predictions)


def verdicts_by_pose(sweeps: Sequence[Sweep]) -> Bool[np.ndarray, "poses n sweeps"]:
    """The verdicts of sweeps that share a grid and images, with the poses in row-major order."""
    flat = [sweep.verdicts.reshape(len(sweep.verdicts), -1) for sweep in sweeps]
    return np.stack(flat, -1).swapaxes(0, 1)


def success_rates(sweeps: Sequence[Sweep]) -> list[Rate]:
    """The success at each pose of a shared grid, with intervals, in row-major order."""
    return [rate(at_pose) for at_pose in verdicts_by_pose(sweeps)]


def sweep_poses(
    key: PRNGKeyArray,
    classifier: Victim,
    patch: Float[ArrayLike, "ph pw channels"] | Any,
    images: Float[ArrayLike, "n h w c"] | Any,
    target: int | str | None = None,
    grid: PoseGrid = PoseGrid(),
    camera: Camera = Camera(),
    side: float | None = None,
    progress: Progress = no_progress,
    conditions: Conditions | None = None,
    *,
    goal: str = DEFAULT_GOAL,
    config: HasRig | None = None,
) -> Sweep:
    """Tries a patch on every image at every pose of a grid (pose paper, Section 2.1).

    A patch that faces away is not drawn, and the trial still counts.

    Args:
        key: Draws the conditions, and places the patch where the grid leaves x or y free.
        classifier: The model under attack.
        patch: RGB or RGBA, as floats in [0, 1] or as bytes.
        images: Channels last, as floats in [0, 1] or as bytes; or a stream from `load_images`.
        target: The class that the patch imitates, as an index or a name. Leave it out if the
            goal has no target.
        grid: The poses.
        camera: Pinhole intrinsics.
        side: The patch's side, in the unit of the poses' positions. Left out, `config`'s or 2.
        progress: Is told how many more trials are done.
        conditions: The ranges of light, blur and noise. Left out, `config`'s or none.
        goal: `imitate` succeeds if the prediction is the target. `misclassify` succeeds if it
            differs from the prediction on the image without the patch.
        config: The `PatchConfig` that the patch was trained with, for its side and conditions.

    Returns:
        Every trial's prediction and verdict. Its `success` is shaped as the grid.
    """
    (sweep,) = sweep_patches(
        key,
        classifier,
        [patch],
        images,
        targets=None if target is None else [target],
        grid=grid,
        camera=camera,
        side=side,
        progress=progress,
        conditions=conditions,
        goal=goal,
        config=config,
    )
    return sweep


def sweep_patches(
    key: PRNGKeyArray,
    classifier: Victim,
    patches: Any,
    images: Float[ArrayLike, "n h w c"] | Any,
    targets: Sequence[int | str] | Any = None,
    grid: PoseGrid = PoseGrid(),
    camera: Camera = Camera(),
    side: float | None = None,
    progress: Progress = no_progress,
    conditions: Conditions | None = None,
    *,
    goal: str = DEFAULT_GOAL,
    config: HasRig | None = None,
) -> list[Sweep]:
    """As `sweep_poses` for several patches, but faster: they share each image's clean pass.

    Args:
        patches: A list or an array of patches of one shape.
        targets: A class for each patch. Leave it out if the goal has no target.

    The other arguments are those of `sweep_poses`.

    Returns:
        A sweep for each patch, all on the same poses and conditions.
    """
    photos = check_photos(images)
    rig = chosen_rig(camera, side, conditions, config)
    textures = [check_patch(patch) for patch in patches]
    aim = Aim.create(classifier, goal, targets)
    shapes = [texture.shape for texture in textures]
    if len(set(shapes)) != 1:
        raise InputError(f"got patches of shapes {shapes}; give one or more patches of one shape")
    if targets is not None and len(targets) != len(textures):
        raise InputError(
            f"got {len(targets)} targets for {len(textures)} patches; give a target for each"
        )
    check_trials(len(photos) * grid.size * len(textures))
    poses = grid_poses(key, grid, len(photos), rig, photos.shape[1:3])
    outcomes = run_trials(key, classifier, jnp.stack(textures), aim, photos, poses, rig, progress)
    return [
        Sweep.of(grid, aim.target_of(index), outcomes.select(index))
        for index in range(len(textures))
    ]


def grid_poses(
    key: PRNGKeyArray, grid: PoseGrid, count: int, rig: Rig, shape: tuple[int, ...]
) -> Pose:
    """The poses that `sweep_poses` tries on `count` images. Fields have shape (count, poses)."""

    def for_image(index: Array) -> Pose:
        return grid.sample(jax.random.fold_in(key, index), rig, shape)

    return jax.vmap(for_image)(jnp.arange(count))
