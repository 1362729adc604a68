"""Classifying images with a patch at many poses, in bounded memory."""

import dataclasses
import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.batching import (
    Progress,
    default_batch_size,
    even_batch_size,
    in_batches,
    no_progress,
)
from patch3d.core.checks import as_float, check_images
from patch3d.core.classifier import Classifier, top_class
from patch3d.geometry import DEFAULT_SIDE, Camera, Pose, faces_camera
from patch3d.poses import PoseGrid
from patch3d.render import check_side, needed_pixels, patch_extents, render_window, window_shape

MAX_TRIALS = 50_000_000
_TRIALS_PER_CALL = 32  # In batches: enough to spread each call's fixed costs.
_BATCHES_PER_WINDOW, _MAX_WINDOWS = 4, 3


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


def sweep_poses(
    key: PRNGKeyArray,
    classifier: Classifier,
    patch: Float[ArrayLike, "ph pw 3"],
    images: Float[ArrayLike, "n h w 3"],
    target: int | str,
    grid: PoseGrid,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
    progress: Progress = no_progress,
) -> Sweep:
    """Tries the patch on every image at every pose of `grid`.

    `key` places the patch where the grid leaves x or y free. A patch that faces
    away is not drawn, and the trial still counts.
    """
    photos, index = check_images(images), classifier.class_index(target)
    check_trials(len(photos) * int(np.prod(grid.shape)))
    poses = grid_poses(key, grid, len(photos), camera, side, photos.shape[1:3])
    predictions = predict_at_poses(classifier, patch, photos, poses, camera, side, progress)
    return Sweep(grid, index, predictions.reshape(len(photos), *grid.shape))


def check_trials(count: int) -> None:
    if count > MAX_TRIALS:
        raise ValueError(
            f"images times poses make {count:,} trials; the limit is {MAX_TRIALS:,}, "
            "so sweep fewer at a time"
        )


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


def predict_at_poses(
    classifier: Classifier,
    patch: Float[ArrayLike, "ph pw 3"],
    images: Float[ArrayLike, "n h w 3"],
    poses: Pose,
    camera: Camera,
    side: float,
    progress: Progress = no_progress,
) -> Int[np.ndarray, "n poses"]:
    """The top-1 class of each image under each of its poses, whose fields have shape (n, poses)."""
    check_side(side)
    texture = jnp.asarray(as_float(check_images(patch, "patch", batched=False)))
    photos = np.asarray(images)
    poses, shape = jax.tree.map(np.asarray, poses), photos.shape[1:3]
    (count, each), batch_size = poses.z.shape, 2 * default_batch_size(shape)
    # A call records its images once for all their poses; those recordings bound its size.
    group = min(max(_TRIALS_PER_CALL * batch_size // each, 1), batch_size // 2)
    group = even_batch_size(count, group)
    size = even_batch_size(group * each, batch_size)
    extents = np.asarray(patch_extents(jax.tree.map(np.ravel, poses), camera, side, shape))
    windows = _windows(np.minimum(extents, shape), shape, group * each // size)
    fits = np.array([(needed_pixels(extents, shape) <= w).all(1) for w in windows])
    smallest = fits.argmax(0).reshape(count, each)

    predictions = np.empty((count, each), np.int32)
    for start in range(0, count, group):
        rows = np.minimum(np.arange(start, start + group), count - 1)
        some, kinds = jax.tree.map(lambda f, rows=rows: f[rows].ravel(), (poses, smallest))
        view = (camera, side, windows, size)
        found = _predict(classifier, texture, photos[rows], some, kinds, *view)
        predictions[rows] = np.asarray(found).reshape(group, each)
        progress(min(group, count - start) * each)
    return predictions


def _windows(
    extents: np.ndarray, shape: tuple[int, ...], batches: int
) -> tuple[tuple[int, ...], ...]:
    """Growing windows, the last of which holds every extent: slanted and far poses need less.

    Each costs compiling, so there is more than one only if a call has enough `batches` to share.
    """
    windows, left = [window_shape(extents.max(0), shape, multiple=4)], extents
    while batches >= _BATCHES_PER_WINDOW * (len(windows) + 1) and len(windows) < _MAX_WINDOWS:
        options = np.quantile(left, np.linspace(0.1, 1, 10), axis=0, method="lower")
        sample = left[:: len(left) // 4096 + 1]
        best = max(
            itertools.product(*options.T),
            key=lambda o: (sample <= o).all(1).mean() * (math.prod(windows[0]) - math.prod(o)),
        )
        window = window_shape(np.array(best), shape, multiple=4)
        if math.prod(window) > 0.8 * math.prod(windows[0]):
            break
        windows, left = [window, *windows], left[(left <= best).all(1)]
    return tuple(windows)


@jax.jit(static_argnames=("windows", "batch_size"))
def _predict(
    classifier: Classifier,
    patch: Array,
    images: Array,
    poses: Pose,
    kinds: Array,
    camera: Camera,
    side: float,
    windows: tuple[tuple[int, ...], ...],
    batch_size: int,
) -> Array:
    """Predictions for poses listed image by image, each of which fits `windows[kinds[i]]`."""
    images = as_float(images)
    count = len(poses.z)
    each = count // len(images)
    sources = jnp.arange(count) // each
    logits_at = classifier.around(images)

    # Poses that face away all give their image's own prediction, so one of them is enough.
    visible = jax.vmap(faces_camera)(poses)
    first_hidden = visible.reshape(-1, each).argmin(1) + each * jnp.arange(len(images))
    stand_in = jnp.where(visible, jnp.arange(count), first_hidden[sources])
    needed = stand_in == jnp.arange(count)
    # Largest first, so that a batch's first trial names a window that holds the whole batch.
    rank = jnp.where(needed, kinds, -1)
    batches = in_batches(jnp.argsort(-rank, stable=True), batch_size)

    def run(window: tuple[int, ...], index: Array, predictions: Array) -> Array:
        trials = batches[index]
        pixels, offsets = jax.vmap(
            lambda source, pose: render_window(patch, images[source], pose, camera, side, window)
        )(sources[trials], jax.tree.map(lambda field: field[trials], poses))
        return predictions.at[trials].set(top_class(logits_at(pixels, offsets, sources[trials])))

    predictions, firsts = jnp.zeros(count, int), rank[batches[:, 0]]
    for kind, window in enumerate(windows):
        span = (firsts > kind).sum(), (firsts >= kind).sum()
        predictions = jax.lax.fori_loop(*span, partial(run, window), predictions)
    return predictions[stand_in]
