"""Training many patches in groups, and keeping each finished one as a file."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.batching import even_batch_size
from patch3d.data.files import write_bytes
from patch3d.data.images import encode_png
from patch3d.data.patch_file import load_patch
from patch3d.experiments.shared.photo_inputs import PhotoExperiment
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import PatchTrainer, most_patches
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange

_RANGES, _TARGETS = 4, 32  # In a group. Each of its ranges is compiled apart; targets cost nothing.


def patch_path(folder: Path, range_name: str, target: int) -> Path:
    return folder / "patches" / range_name / f"{target}.png"


def load_patches(folder: Path, range_name: str, targets: Sequence[int]) -> np.ndarray:
    return np.stack([load_patch(patch_path(folder, range_name, target)) for target in targets])


def _parts(items: Sequence[Any], limit: int) -> list[Sequence[Any]]:
    size = even_batch_size(len(items), limit)
    return [items[i * size : (i + 1) * size] for i in range(math.ceil(len(items) / size))]


def train_groups(
    experiment: PhotoExperiment,
    stage: str,
    ranges: Mapping[str, PoseRange],
    targets: Sequence[int],
    camera: Camera,
    config: PatchConfig,
    images: Any = None,
) -> None:
    """Writes `patch_path` for every named range and target that does not have one yet."""
    # On a small device the targets split first, and the ranges only once each target is alone.
    # So the number of groups, which is in their checkpoints' names, tells how they were split.
    most = most_patches(config.resolution)
    range_parts = _parts(list(ranges), min(_RANGES, most))
    most_targets = most // len(range_parts[0]) if most >= _RANGES else 1
    groups = list(itertools.product(range_parts, _parts(targets, min(_TARGETS, most_targets))))

    def train(name: str, names: Sequence[str], some: Sequence[int]) -> None:
        files = [patch_path(experiment.run.folder, n, target) for n in names for target in some]
        if all(file.exists() for file in files):
            return
        own = [ranges[name] for name in names]
        trainer = PatchTrainer.create(
            experiment.train_key, experiment.classifier, some, own, camera, config
        )
        state = experiment.optimize(name, trainer, images)
        for file, patch in zip(files, np.concatenate(np.asarray(state.patch)), strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(file, encode_png(patch))

    named = {f"{stage}_{i}_of_{len(groups)}": group for i, group in enumerate(groups, start=1)}
    experiment.run.jobs.share({name: partial(train, name, *group) for name, group in named.items()})
