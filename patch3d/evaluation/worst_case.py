"""Searching a range of poses for the one at which a patch does worst on each image."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from patch3d.core.checks import check_patch
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.data.photos import check_photos
from patch3d.evaluation.trials import Outcomes, check_trials, completed_aim, run_trials
from patch3d.goals.aim import DEFAULT_GOAL, Aim
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import Camera, Pose
from patch3d.rendering.poses import AXES, PoseRange
from patch3d.rendering.rig import HasRig, Rig, chosen_rig
from patch3d.victims.victim import Victim

CANDIDATES = 8  # Poses of each image in a round.
_SHRINK = 0.6  # The first round's steps, as a share of each range, and each later round's factor.


class WorstCase(NamedTuple):
    """For each image, the worst pose that was found and the outcome there.

    Attributes:
        poses: Its fields have shape (n,).
        predictions: The victim's class at that pose.
        margins: By how much the goal is met there, in logits. It is negative if it is not met.
        success: Whether the goal is met there. This is an upper bound, as a longer search may
            find a failure where this one found none.
    """

    poses: Pose
    predictions: Int[np.ndarray, " n"]
    margins: Float[np.ndarray, " n"]
    success: Bool[np.ndarray, " n"]

    def including(self, poses: Pose, outcomes: Outcomes) -> "WorstCase":
        """The worst of these and of further trials, whose poses and outcomes are (n, trials)."""
        further = WorstCase(poses, outcomes.predictions, _comparable(outcomes), outcomes.verdicts)
        joined = jax.tree.map(lambda *fields: np.column_stack(fields), self, further)
        # A margin of zero may be a failure, so failures come first.
        worst = np.lexsort((joined.margins, joined.success))[:, 0]
        return jax.tree.map(lambda field: field[np.arange(len(worst)), worst], joined)


def worst_poses(
    key: PRNGKeyArray,
    classifier: Victim,
    patch: Float[ArrayLike, "ph pw channels"] | Any,
    images: Float[ArrayLike, "n h w c"] | Any,
    target: int | str | None = None,
    poses: PoseRange = PoseRange(),
    camera: Camera = Camera(),
    side: float | None = None,
    progress: Progress = no_progress,
    conditions: Conditions | None = None,
    rounds: int = 6,
    *,
    goal: str = DEFAULT_GOAL,
    config: HasRig | None = None,
) -> WorstCase:
    """Searches for the pose, place included, at which a patch's margin is lowest on each image.

    The first round tries eight poses that favour the range's edges, and each later round tries
    eight ever nearer the worst so far. The search needs no gradients, which say little here:
    moving a patch by one pixel can change their sign.

    Args:
        poses: The range to search.
        rounds: Each costs eight forward passes for each image.

    The other arguments are those of `sweep_poses`.

    Returns:
        Each image's worst pose, with the prediction, the margin and the verdict there.
    """
    if rounds < 1:
        raise InputError(f"rounds is {rounds}; give at least 1")
    photos = check_photos(images)
    check_trials(len(photos) * CANDIDATES * rounds)
    return search_worst_poses(
        key,
        classifier,
        check_patch(patch),
        Aim.create(classifier, goal, None if target is None else [target]),
        photos,
        poses,
        chosen_rig(camera, side, conditions, config),
        rounds,
        progress,
    )


def search_worst_poses(
    key: PRNGKeyArray,
    victim: Victim,
    patch: Any,
    aim: Aim,
    photos: Any,
    poses: PoseRange,
    rig: Rig,
    rounds: int,
    progress: Progress = no_progress,
) -> WorstCase:
    """`worst_poses`, on arguments that have been checked."""
    aim = completed_aim(key, victim, aim, photos, rig)
    count = len(photos)
    shape = photos.shape[1:3]
    window = poses.window(rig, shape)

    # A pose is held as the fraction of the way along each axis's range.
    worst_fractions = np.full((count, len(AXES)), 0.5, np.float32)
    worst = Outcomes(
        predictions=np.zeros(count, np.int32),
        margins=np.full(count, np.inf, np.float32),
        verdicts=np.ones(count, bool),
    )
    for turn in range(rounds):
        draw_key = jax.random.fold_in(key, turn)
        steps = np.asarray(jax.random.normal(draw_key, (count, CANDIDATES, len(AXES))))
        fractions = (worst_fractions[:, None] + _SHRINK ** (turn + 1) * steps).clip(0, 1)
        candidates = poses.at(fractions, rig, shape)
        tried = run_trials(
            key, victim, patch[None], aim, photos, candidates, rig, progress, window
        ).select(0)
        tried = tried._replace(margins=_comparable(tried))
        # A tie that the patch loses must count as worse than one that it wins.
        tried.margins[~tried.verdicts & (tried.margins == 0)] = -np.finfo(np.float32).tiny

        lowest = np.arange(count), tried.margins.argmin(1)
        is_worse = tried.margins[lowest] < worst.margins
        if turn == 0:
            is_worse[:] = True
        worst_fractions[is_worse] = fractions[lowest][is_worse]
        for kept, new in zip(worst, tried.select(lowest), strict=True):
            kept[is_worse] = new[is_worse]
    at_worst = jax.tree.map(np.asarray, poses.at(worst_fractions, rig, shape))
    return WorstCase(at_worst, worst.predictions, worst.margins, worst.verdicts)


def _comparable(outcomes: Outcomes) -> np.ndarray:
    """The margins, where one that is not a number is the best or the worst, by its verdict."""
    extremes = np.where(outcomes.verdicts, np.inf, -np.inf).astype(np.float32)
    return np.where(np.isnan(outcomes.margins), extremes, np.nan_to_num(outcomes.margins))
