"""Searching a range of poses for the one at which a patch does worst on each image."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from patch3d.core.checks import check_patch
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.data.photos import check_photos
from patch3d.evaluation.trials import Outcomes, check_trials, run_trials
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera, Pose
from patch3d.rendering.poses import AXES, PoseRange
from patch3d.rendering.render import Rig
from patch3d.victims.classifier import Classifier

CANDIDATES = 8  # Poses of each image in a round.


class WorstCase(NamedTuple):
    """For each image: the worst pose found, and the outcome there.

    `margins` are the target's logit minus the best other. `success` is an upper
    bound: a longer search may find a failure where this one found none.
    """

    poses: Pose
    predictions: Int[np.ndarray, " n"]
    margins: Float[np.ndarray, " n"]
    success: Bool[np.ndarray, " n"]

    def including(self, poses: Pose, outcomes: Outcomes, target: int) -> "WorstCase":
        """The worst of these and of one patch's further trials, at `poses` of shape (n, trials)."""
        predictions = np.column_stack([self.predictions, outcomes.predictions[0]])
        margins = np.column_stack([self.margins, np.nan_to_num(outcomes.margins[0], nan=-np.inf)])
        success = predictions == target
        # A margin of zero may be a failure, so failures come first.
        worst = np.arange(len(margins)), np.lexsort((margins, success))[:, 0]
        at_worst = jax.tree.map(lambda *fields: np.column_stack(fields)[worst], self.poses, poses)
        return WorstCase(at_worst, predictions[worst], margins[worst], success[worst])


def worst_poses(
    key: PRNGKeyArray,
    classifier: Classifier,
    patch: Float[ArrayLike, "ph pw channels"],
    images: Float[ArrayLike, "n h w c"],
    target: int | str,
    poses: PoseRange,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
    progress: Progress = no_progress,
    conditions: Conditions = Conditions(),
    rounds: int = 6,
) -> WorstCase:
    """Minimises the target's margin over `poses`, the patch's place included.

    The first round tries eight poses that favour the range's edges, and each
    later one eight ever nearer the worst so far. It needs no gradients, which
    say little here: moving a patch by one pixel can change their sign.
    """
    if rounds < 1:
        raise InputError(f"rounds is {rounds}; give at least 1")
    photos, rig = check_photos(images), Rig(camera, side, conditions)
    patches, index = check_patch(patch)[None], classifier.class_index(target)
    count, shape = len(photos), photos.shape[1:3]
    check_trials(count * CANDIDATES * rounds)
    worst, window = np.full((count, len(AXES)), 0.5, np.float32), poses.window(rig, shape)
    margins, predictions = np.full(count, np.inf, np.float32), np.zeros(count, np.int32)
    for turn in range(rounds):
        draw_key = jax.random.fold_in(key, turn)
        steps = np.asarray(jax.random.normal(draw_key, (count, CANDIDATES, len(AXES))))
        fractions = (worst[:, None] + 0.6 ** (turn + 1) * steps).clip(0, 1)
        tried = poses.at(fractions, camera, side, shape)
        found = run_trials(key, classifier, patches, [index], photos, tried, rig, progress, window)
        scores = np.nan_to_num(found.margins[0], nan=-np.inf)
        # A tie that the target loses must count as worse than one that it wins.
        scores[(found.predictions[0] != index) & (scores == 0)] = -np.finfo(np.float32).tiny
        lowest = np.arange(count), scores.argmin(1)
        worse = scores[lowest] < margins
        worst[worse], margins[worse] = fractions[lowest][worse], scores[lowest][worse]
        predictions[worse] = found.predictions[0][lowest][worse]
    at_worst = jax.tree.map(np.asarray, poses.at(worst, camera, side, shape))
    return WorstCase(at_worst, predictions, margins, predictions == index)
