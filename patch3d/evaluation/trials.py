"""Classifying images with patches at many poses, in bounded memory."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.batching import (
    default_batch_size,
    even_batch_size,
    in_batches,
    index_blocks,
    prefetched,
)
from patch3d.core.errors import InputError
from patch3d.core.hooks import Progress, no_progress
from patch3d.core.sharding import device_count, map_on_devices
from patch3d.rendering.geometry import Pose, faces_camera
from patch3d.rendering.render import Backdrops, Rig, Window, patch_extents, round_window
from patch3d.victims.classifier import Classifier, top_class

MAX_TRIALS = 50_000_000
_BATCHES_PER_CALL = 64  # Enough to spread each call's fixed costs.
_BATCHES_PER_WINDOW, _MAX_WINDOWS = 4, 3
_TRIALS_PER_WINDOW = 1000  # With fewer in all, it would save less time than it takes to compile.
_FEW = 8  # Images for each device.


class Outcomes(NamedTuple):
    """The top-1 class (-1 for NaN), and the target's logit minus the best other."""

    predictions: Int[np.ndarray, "patches n poses"]
    margins: Float[np.ndarray, "patches n poses"]


def check_trials(count: int) -> int:
    if count > MAX_TRIALS:
        raise InputError(
            f"images times poses make {count:,} trials; the limit is {MAX_TRIALS:,}, "
            "so sweep fewer at a time"
        )
    return count


def target_margin(
    logits: Float[Array, "n classes"], targets: Int[Array, " n"], best: Any = jnp.max
) -> Array:
    """Each target's logit minus the `best` of the others."""
    is_target = jnp.arange(logits.shape[1]) == targets[:, None]
    return jnp.where(is_target, logits, 0).sum(1) - best(jnp.where(is_target, -jnp.inf, logits), 1)


def trial_backdrops(key: PRNGKeyArray, rig: Rig, images: Any, numbers: Any) -> Backdrops:
    """The photos with these numbers, under the conditions that `run_trials` gives them."""
    return rig.backdrops(jax.random.fold_in(key, 2**31 - 1), images, numbers)


def _exactly() -> Any:
    """Verdicts are in float32, unless the user has chosen a precision."""
    return jax.default_matmul_precision(
        jax.config.values["jax_default_matmul_precision"] or "float32"
    )


def predict_without_patch(
    key: PRNGKeyArray, classifier: Classifier, images: Any, rig: Rig
) -> Int[np.ndarray, " n"]:
    """The top-1 class of each image alone, under the conditions that `run_trials` gives it."""
    size = even_batch_size(len(images), default_batch_size(images.shape[1:3]))

    def start(rows: np.ndarray) -> Array:
        with _exactly():
            return top_class(classifier(trial_backdrops(key, rig, images[rows], rows).seen))

    found = [part for _, part in prefetched(start, index_blocks(len(images), size))]
    return np.concatenate(found)[: len(images)]


def run_trials(
    key: PRNGKeyArray,
    classifier: Classifier,
    patches: Float[Array | np.ndarray, "patches ph pw channels"],
    targets: Sequence[int],
    images: Any,
    poses: Pose,
    rig: Rig,
    progress: Progress = no_progress,
    window: Window | None = None,
) -> Outcomes:
    """Tries every patch on each image at its own poses, whose fields have shape (n, poses).

    `window`, if given, holds the patch at every pose; calls then share one program.
    """
    poses, shape = jax.tree.map(np.asarray, poses), images.shape[1:3]
    total, batch_size = poses.z.shape[1], default_batch_size(shape)
    # A few images would leave devices idle, so each then stands in rows with a part of its poses.
    parts = device_count() // math.gcd(len(images), device_count())
    parts = min(parts, total) if len(images) < _FEW * device_count() else 1
    columns = np.arange(total + -total % parts).clip(max=total - 1).reshape(-1, parts).T
    poses = jax.tree.map(lambda field: field[:, columns].reshape(-1, columns.shape[1]), poses)
    count, each = len(poses.z), len(targets) * columns.shape[1]
    # A call records its images once for all their trials; those recordings bound its size.
    group = even_batch_size(
        math.ceil(count / device_count()),
        np.clip(_BATCHES_PER_CALL * batch_size // each, 1, batch_size),
    )
    size = even_batch_size(group * each, batch_size)
    extents = patch_extents(jax.tree.map(np.ravel, poses), rig.camera, rig.side, shape)
    needed = rig.needed_pixels(np.asarray(extents), shape)
    most = min(group * each // size // _BATCHES_PER_WINDOW, count * each // _TRIALS_PER_WINDOW)
    windows = (window,) if window else _windows(needed, shape, min(most, _MAX_WINDOWS))
    kinds = sum((needed > smaller).any(1) for smaller in windows[:-1]) + np.zeros(len(needed), int)
    kinds = kinds.reshape(count, -1)

    def start(rows: np.ndarray) -> Any:
        own, numbers = jax.tree.map(lambda field: field[rows], (poses, kinds)), rows // parts
        inputs = (key, classifier, patches, np.array(targets), (images[numbers], numbers, *own))
        with _exactly():
            return _run_spread(*inputs, rig, windows, size)

    full = (len(targets), len(images), total)
    outcomes = Outcomes(np.empty(full, np.int32), np.empty(full, np.float32))
    for rows, found in prefetched(start, index_blocks(count, group * device_count())):
        places = np.s_[:, rows[:, None] // parts, columns[rows % parts]]
        for whole, part in zip(outcomes, found, strict=True):
            whole[places] = np.swapaxes(np.asarray(part), 0, 1)
        progress(len(targets) * sum(len(range(row % parts, total, parts)) for row in set(rows)))
    return outcomes


def _windows(needed: np.ndarray, shape: tuple[int, ...], most: int) -> tuple[Window, ...]:
    """Nested windows, the last of which holds every pose: slanted and far poses need less."""
    windows = [round_window(needed.max(0), shape, 4)]
    sample = needed[:: len(needed) // 4096 + 1]

    def saving(window: Window) -> float:
        return (sample <= window).all(1).mean() * (math.prod(windows[0]) - math.prod(window))

    while len(windows) < most:
        sides = np.quantile(sample, np.linspace(0.1, 1, 10), axis=0, method="lower").T
        best = max(
            (round_window(np.array(s), shape, 4) for s in itertools.product(*sides)), key=saving
        )
        if not saving(best) or math.prod(best) > 0.8 * math.prod(windows[0]):
            break
        windows, sample = [best, *windows], sample[(sample <= best).all(1)]
    return tuple(windows)


@jax.jit(static_argnums=(6, 7))
def _run_spread(
    key: PRNGKeyArray,
    classifier: Classifier,
    patches: Array,
    targets: Array,
    photos: Any,
    *how: Any,
) -> tuple[Array, Array]:
    return map_on_devices(lambda some: _run(key, classifier, patches, targets, *some, *how), photos)


def _run(
    key: PRNGKeyArray,
    classifier: Classifier,
    patches: Array,
    targets: Array,
    images: Array,
    numbers: Array,
    poses: Pose,
    kinds: Array,
    rig: Rig,
    windows: tuple[Window, ...],
    batch_size: int,
) -> tuple[Array, Array]:
    """`Outcomes`, with the images first, for poses (n, poses) that fit `windows[kinds[i, j]]`."""
    backdrops = trial_backdrops(key, rig, images, numbers)
    logits_at = classifier.windowed(backdrops.seen)
    full = (len(patches), *kinds.shape)
    index = jnp.arange(math.prod(full)).reshape(full)

    # Poses that face away all give their image's own prediction, so one of them is enough.
    visible = jax.vmap(jax.vmap(faces_camera))(poses)
    stand_in = jnp.where(visible, index, index[..., :1] + visible.argmin(1, keepdims=True))
    # Largest first, so that a batch's first trial names a window that holds the whole batch.
    rank = jnp.where(stand_in == index, kinds, -1).ravel()
    batches = in_batches(jnp.argsort(-rank, stable=True), batch_size)

    def run(window: Window, batch: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        trials = batches[batch]
        which, sources, pose = jnp.unravel_index(trials, full)
        own = jax.tree.map(lambda field: field[sources, pose], poses)
        textures = patches[which] if len(patches) > 1 else patches[0]
        logits = logits_at(*rig.draw(textures, backdrops, sources, own, window), sources)
        margins = target_margin(logits, targets[which])
        return found[0].at[trials].set(top_class(logits)), found[1].at[trials].set(margins)

    found, firsts = (jnp.zeros(index.size, int), jnp.zeros(index.size)), rank[batches[:, 0]]
    for kind, window in enumerate(windows):
        span = (firsts > kind).sum(), (firsts >= kind).sum()
        found = jax.lax.fori_loop(*span, partial(run, window), found)
    return found[0][stand_in].swapaxes(0, 1), found[1][stand_in].swapaxes(0, 1)
