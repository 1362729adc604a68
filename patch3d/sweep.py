"""Classifying images with a patch at many poses, in bounded memory."""

import dataclasses
from collections.abc import Iterator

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
from patch3d.render import check_side, patch_extents, render_window, window_shape

MAX_TRIALS = 50_000_000
_TRIALS_PER_CALL = 32  # In batches: enough to spread each call's fixed costs.
_TRIALS_PER_COMPILE = 128  # In batches: below this, a smaller window does not repay its compiling.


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
    poses = jax.tree.map(np.asarray, poses)
    batch_size = 2 * default_batch_size(photos.shape[1:3])
    predictions = np.empty(poses.z.shape, np.int32)
    for columns, window in _by_window(poses, camera, side, photos.shape[1:3], batch_size):
        # A call records its images once for all their poses; those recordings bound its size.
        group = min(max(_TRIALS_PER_CALL * batch_size // len(columns), 1), batch_size // 2)
        group = even_batch_size(len(photos), group)
        size = even_batch_size(group * len(columns), batch_size)
        for start in range(0, len(photos), group):
            rows = np.minimum(np.arange(start, start + group), len(photos) - 1)
            cells = np.ix_(rows, columns)
            some = jax.tree.map(lambda field, cells=cells: field[cells].ravel(), poses)
            found = _predict(classifier, texture, photos[rows], some, camera, side, window, size)
            predictions[cells] = np.asarray(found).reshape(group, -1)
            progress(min(group, len(photos) - start) * len(columns))
    return predictions


def _by_window(
    poses: Pose, camera: Camera, side: float, shape: tuple[int, ...], batch_size: int
) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    """Groups the pose columns by window size, so that far poses do not pay for near ones."""
    count = len(poses.z)
    extents = patch_extents(jax.tree.map(np.ravel, poses), camera, side, shape)
    extents = np.minimum(np.asarray(extents).reshape(count, -1, 2).max(0), shape)
    areas, remaining = extents.prod(1), np.arange(len(extents))
    while len(remaining):
        small = areas[remaining] < areas[remaining].max() / 3
        small &= count * small.sum() >= _TRIALS_PER_COMPILE * batch_size
        columns, remaining = remaining[~small], remaining[small]
        yield columns, window_shape(extents[columns].max(0), shape, multiple=4)


@jax.jit(static_argnames=("window", "batch_size"))
def _predict(
    classifier: Classifier,
    patch: Array,
    images: Array,
    poses: Pose,
    camera: Camera,
    side: float,
    window: tuple[int, ...],
    batch_size: int,
) -> Array:
    """Predictions for poses listed image by image."""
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
    batches = in_batches(jnp.argsort(~needed, stable=True), batch_size)

    def run(index: Array, predictions: Array) -> Array:
        trials = batches[index]
        windows, offsets = jax.vmap(
            lambda source, pose: render_window(patch, images[source], pose, camera, side, window)
        )(sources[trials], jax.tree.map(lambda field: field[trials], poses))
        return predictions.at[trials].set(top_class(logits_at(windows, offsets, sources[trials])))

    batch_count = -(-needed.sum() // batch_size)
    return jax.lax.fori_loop(0, batch_count, run, jnp.zeros(count, int))[stand_in]
