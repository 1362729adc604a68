"""How trials are divided among devices, calls, batches and sizes of window.

A plan changes only the speed and the memory of `run_trials`, never what is tried.
"""

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from patch3d.core.batching import default_batch_size, even_batch_size
from patch3d.core.sharding import device_count
from patch3d.rendering.geometry import Pose
from patch3d.rendering.rig import Rig, WindowShape, round_window

_BATCHES_PER_CALL = 64  # Enough to spread each call's fixed costs.
_FEW_PHOTOS = 8  # For each device. With fewer, the photos' poses are shared out too.
_MAX_WINDOWS = 3
_BATCHES_PER_WINDOW = 4  # In one call.
_TRIALS_PER_WINDOW = 1000  # With fewer in all, it would save less time than it takes to compile.
_WINDOW_MULTIPLE = 4
_MOST_AREA = 0.8  # Of the next larger window. A window that is hardly smaller is not worth having.
_SAMPLED_POSES = 4096  # For choosing the windows.


class TrialPlan(NamedTuple):
    """The trials, laid out in rows. A row is one photo with all of its poses, or a part of them.

    Attributes:
        photos: Each row's photo.
        columns: The indices of each row's poses among its photo's. The last may repeat.
        poses: Those poses.
        windows: Nested shapes of window, from the smallest to one that holds every pose.
        window_indices: The smallest window that holds each pose.
        rows_per_call: On all devices together.
        batch_size: The trials that go through the victim together.
    """

    photos: Int[np.ndarray, " rows"]
    columns: Int[np.ndarray, "rows poses"]
    poses: Pose
    windows: tuple[WindowShape, ...]
    window_indices: Int[np.ndarray, "rows poses"]
    rows_per_call: int
    batch_size: int


def plan_trials(
    poses: Pose, patch_count: int, rig: Rig, shape: tuple[int, ...], window: WindowShape | None
) -> TrialPlan:
    """Plans to try each patch at `poses` (photos, poses), in `window` if one is given."""
    photos, columns = _rows(*poses.z.shape)
    row_poses = jax.tree.map(np.asarray, poses)[photos[:, None], columns]
    trials_per_row = patch_count * columns.shape[1]

    # A call records its photos' activations once for all their trials. That bounds its size.
    largest_batch = default_batch_size(shape)
    most_rows = int(np.clip(_BATCHES_PER_CALL * largest_batch // trials_per_row, 1, largest_batch))
    rows_per_device = even_batch_size(math.ceil(len(photos) / device_count()), most_rows)
    batch_size = even_batch_size(rows_per_device * trials_per_row, largest_batch)

    needed = rig.needed_pixels(rig.extents(jax.tree.map(np.ravel, row_poses), shape), shape)
    most_windows = min(
        rows_per_device * trials_per_row // batch_size // _BATCHES_PER_WINDOW,
        len(photos) * trials_per_row // _TRIALS_PER_WINDOW,
        _MAX_WINDOWS,
    )
    windows = (window,) if window else _nested_windows(needed, shape, most_windows)
    window_indices = np.zeros(len(needed), int)
    for smaller in windows[:-1]:
        window_indices += (needed > smaller).any(1)
    return TrialPlan(
        photos=photos,
        columns=columns,
        poses=row_poses,
        windows=windows,
        window_indices=window_indices.reshape(columns.shape),
        rows_per_call=rows_per_device * device_count(),
        batch_size=batch_size,
    )


def _rows(photo_count: int, pose_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's photo and columns. A few photos would leave devices idle, so they are split."""
    parts = 1
    if photo_count < _FEW_PHOTOS * device_count():
        parts = min(device_count() // math.gcd(photo_count, device_count()), pose_count)
    padded = np.arange(pose_count + -pose_count % parts).clip(max=pose_count - 1)
    columns_of_parts = padded.reshape(-1, parts).T
    return np.arange(photo_count).repeat(parts), np.tile(columns_of_parts, (photo_count, 1))


def _nested_windows(
    needed: np.ndarray, shape: tuple[int, ...], most: int
) -> tuple[WindowShape, ...]:
    """At most `most` windows for poses that need these rows and columns, and at least one.

    Slanted and distant poses need less than the largest window. Each further window is the one
    that saves the most pixels on the poses that fit the smallest so far.
    """
    windows = [round_window(needed.max(0), shape, _WINDOW_MULTIPLE)]
    sample = needed[:: len(needed) // _SAMPLED_POSES + 1]

    def saving(window: WindowShape) -> float:
        return (sample <= window).all(1).mean() * (math.prod(windows[0]) - math.prod(window))

    while len(windows) < most:
        heights, widths = np.quantile(sample, np.linspace(0.1, 1, 10), axis=0, method="lower").T
        candidates = [
            round_window(np.array(sides), shape, _WINDOW_MULTIPLE)
            for sides in itertools.product(heights, widths)
        ]
        best = max(candidates, key=saving)
        if not saving(best) or math.prod(best) > _MOST_AREA * math.prod(windows[0]):
            break
        windows.insert(0, best)
        sample = sample[(sample <= best).all(1)]
    return tuple(windows)
