"""Trying patches on photos at many poses, in bounded memory.

A trial is one patch, on one photo, at one pose. The goal gives its margin and its verdict.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from patch3d.core.batching import (
    default_batch_size,
    even_batch_size,
    in_batches,
    index_blocks,
    prefetched,
)
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.core.sharding import map_on_devices
from patch3d.evaluation.trial_plan import plan_trials
from patch3d.goals.aim import Aim
from patch3d.goals.goal import margins, verdicts
from patch3d.rendering.geometry import Pose, faces_camera
from patch3d.rendering.rig import Backdrops, Rig, WindowShape
from patch3d.victims.victim import Victim

MAX_TRIALS = 50_000_000
_CONDITIONS_SALT = 2**31 - 1  # Folded into the key. Photos' numbers draw poses, and stay below it.
_SKIPPED = -1  # In place of a window's index, for a trial that is not run.


class Outcomes(NamedTuple):
    """What came of some trials. The three arrays have one shape.

    Attributes:
        predictions: The victim's class, or -1 where its outputs were not numbers.
        margins: By how much the goal was met, in logits. It is negative where it was not.
        verdicts: Whether the goal was met.
    """

    predictions: Any
    margins: Any
    verdicts: Any

    def select(self, index: Any) -> "Outcomes":
        """The outcomes of the trials at `index`."""
        return jax.tree.map(lambda field: field[index], self)


class WithoutPatch(NamedTuple):
    """The victim's prediction on each photo alone, and whether that meets each patch's goal."""

    predictions: Int[np.ndarray, " n"]
    verdicts: Bool[np.ndarray, "patches n"]


class _Rows(NamedTuple):
    """The rows of a `TrialPlan` that one call tries, with their photos and the photos' numbers."""

    images: Any
    numbers: Any
    poses: Pose
    window_indices: Any


def check_trials(count: int) -> int:
    """Returns `count`, if the outcomes of so many trials fit in memory."""
    if count > MAX_TRIALS:
        raise InputError(
            f"images times poses make {count:,} trials; the limit is {MAX_TRIALS:,}, "
            "so sweep fewer at a time"
        )
    return count


def trial_backdrops(key: PRNGKeyArray, rig: Rig, images: Any, numbers: Any) -> Backdrops:
    """The photos with these numbers, under the conditions that `run_trials` gives them."""
    return rig.backdrops(jax.random.fold_in(key, _CONDITIONS_SALT), images, numbers)


def _verdict_precision() -> Any:
    """The context in which verdicts are reached: float32, unless the user has chosen otherwise."""
    chosen = jax.config.values["jax_default_matmul_precision"]
    return jax.default_matmul_precision(chosen or "float32")


def run_without_patch(
    key: PRNGKeyArray, victim: Victim, aim: Aim, images: Any, rig: Rig
) -> WithoutPatch:
    """Runs the victim on the photos alone, under the conditions that `run_trials` gives them.

    The verdicts have a row for each of the aim's targets, or one row if it has none.
    """
    batch_size = even_batch_size(len(images), default_batch_size(images.shape[1:3]))

    def start(rows: np.ndarray) -> tuple[Array, Array]:
        with _verdict_precision():
            outputs = victim(trial_backdrops(key, rig, images[rows], rows).seen)
        return _judge_without_patch(victim, aim, outputs)

    batches = [batch for _, batch in prefetched(start, index_blocks(len(images), batch_size))]
    predictions, met = (
        np.concatenate(parts)[: len(images)] for parts in zip(*batches, strict=True)
    )
    return WithoutPatch(predictions, met.T)


@jax.jit
def _judge_without_patch(victim: Victim, aim: Aim, outputs: Any) -> tuple[Array, Array]:
    predictions = victim.decide(outputs)
    photos = jnp.arange(len(predictions))

    def verdicts_of(patch: Array) -> Array:
        goals = aim.with_truths(predictions).goals(jnp.full_like(photos, patch), photos)
        return verdicts(goals, outputs)

    patches = jnp.arange(aim.patch_count)
    return predictions, jax.vmap(verdicts_of, out_axes=1)(patches)


def completed_aim(key: PRNGKeyArray, victim: Victim, aim: Aim, images: Any, rig: Rig) -> Aim:
    """The aim, with the predictions without a patch as its truths if it still lacks them."""
    if not aim.lacks_truths:
        return aim
    return aim.with_truths(run_without_patch(key, victim, aim, images, rig).predictions)


def run_trials(
    key: PRNGKeyArray,
    victim: Victim,
    patches: Float[ArrayLike, "patches ph pw channels"],
    aim: Aim,
    images: Any,
    poses: Pose,
    rig: Rig,
    progress: Progress = no_progress,
    window: WindowShape | None = None,
) -> Outcomes:
    """Tries every patch on each photo, at that photo's own poses.

    Args:
        key: Draws each photo's conditions.
        victim: The model under attack.
        patches: RGB or RGBA, in [0, 1].
        aim: What they are to achieve.
        images: An array or a stream of `n` photos.
        poses: Its fields have shape (n, poses).
        rig: The camera, the patches' side and the conditions.
        progress: Is told how many more trials are done.
        window: If given, it holds the patch at every pose. Calls then share one program.

    Returns:
        NumPy arrays of shape (patches, n, poses).
    """
    aim = completed_aim(key, victim, aim, images, rig)
    patch_count = np.shape(patches)[0]
    plan = plan_trials(poses, patch_count, rig, images.shape[1:3], window)

    def start(indices: np.ndarray) -> Outcomes:
        numbers = plan.photos[indices]
        rows = _Rows(images[numbers], numbers, plan.poses[indices], plan.window_indices[indices])
        with _verdict_precision():
            return _run_on_devices(
                key, victim, patches, aim, rows, rig, plan.windows, plan.batch_size
            )

    shape = (patch_count, *poses.z.shape)
    outcomes = Outcomes(
        np.empty(shape, np.int32), np.empty(shape, np.float32), np.empty(shape, bool)
    )
    is_done = np.zeros(poses.z.shape, bool)
    for indices, of_rows in prefetched(start, index_blocks(len(plan.photos), plan.rows_per_call)):
        photos = plan.photos[indices, None]
        columns = plan.columns[indices]
        for field, part in zip(outcomes, of_rows, strict=True):
            field[:, photos, columns] = np.swapaxes(np.asarray(part), 0, 1)
        progress(patch_count * _mark_done(is_done, photos, columns))
    return outcomes


def _mark_done(is_done: np.ndarray, photos: np.ndarray, columns: np.ndarray) -> int:
    """Marks poses as tried, and counts the new ones. Padding repeats some rows and columns."""
    touched = np.unique(photos)
    before = is_done[touched].sum()
    is_done[photos, columns] = True
    return int(is_done[touched].sum() - before)


@jax.jit(static_argnames=("windows", "batch_size"))
def _run_on_devices(
    key: PRNGKeyArray,
    victim: Victim,
    patches: Array,
    aim: Aim,
    rows: _Rows,
    rig: Rig,
    windows: tuple[WindowShape, ...],
    batch_size: int,
) -> Outcomes:
    """The outcomes of these rows, of shape (rows, patches, poses)."""

    def run_on_device(rows: _Rows) -> Outcomes:
        backdrops = trial_backdrops(key, rig, rows.images, rows.numbers)
        outputs_at = victim.windowed(backdrops.seen)
        shape = (len(patches), *rows.window_indices.shape)
        trial_numbers = jnp.arange(math.prod(shape)).reshape(shape)
        stand_ins = _stand_ins(trial_numbers, rows.poses)

        # The largest come first, so that a batch's first trial names a window that holds them all.
        needs = jnp.where(stand_ins == trial_numbers, rows.window_indices, _SKIPPED).ravel()
        batches = in_batches(jnp.argsort(-needs, stable=True), batch_size)
        batch_needs = needs[batches[:, 0]]

        def run_batch(window: WindowShape, batch: Array, outcomes: Outcomes) -> Outcomes:
            trials = batches[batch]
            patch_indices, sources, columns = jnp.unravel_index(trials, shape)
            textures = patches[patch_indices] if len(patches) > 1 else patches[0]
            poses = rows.poses[sources, columns]
            pixels, offsets = rig.draw(textures, backdrops, sources, poses, window)
            outputs = outputs_at(pixels, offsets, sources)
            goals = aim.goals(patch_indices, rows.numbers[sources])
            new = Outcomes(
                victim.decide(outputs), margins(goals, outputs), verdicts(goals, outputs)
            )
            return jax.tree.map(lambda field, values: field.at[trials].set(values), outcomes, new)

        count = trial_numbers.size
        outcomes = Outcomes(jnp.zeros(count, int), jnp.zeros(count), jnp.zeros(count, bool))
        for index, window in enumerate(windows):
            first = (batch_needs > index).sum()
            stop = (batch_needs >= index).sum()
            outcomes = jax.lax.fori_loop(first, stop, partial(run_batch, window), outcomes)
        return jax.tree.map(lambda field: field[stand_ins].swapaxes(0, 1), outcomes)

    return map_on_devices(run_on_device, rows)


def _stand_ins(
    trial_numbers: Int[Array, "patches rows poses"], poses: Pose
) -> Int[Array, "patches rows poses"]:
    """For each trial, the number of the trial that is run in its place: usually its own.

    A patch that faces away leaves its photo as it is, and a goal sees only the victim's outputs.
    So the first such pose of a row stands for all the others.
    """
    visible = jax.vmap(jax.vmap(faces_camera))(poses)
    first_hidden = trial_numbers[..., :1] + visible.argmin(1, keepdims=True)
    return jnp.where(visible, trial_numbers, first_hidden)
