"""Training many patches in groups, and keeping each finished one as a file."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.batching import even_batch_size
from patch3d.core.hashing import digest
from patch3d.data.files import write_bytes
from patch3d.data.images import encode_png
from patch3d.data.patch_file import load_patch, outline
from patch3d.experiments.shared.photo_inputs import PhotoInputs, Source, train_patches
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import PatchTrainer, most_patches
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run

# The most in a group. Each of its ranges is compiled apart, and targets cost no compiling.
_RANGES = 4
_TARGETS = 32
_SAMPLED_TARGETS = 4  # In a dry run.
_SHOWN_TARGETS = 5  # Of each tier.


@dataclasses.dataclass(frozen=True, eq=False)
class PatchBank:
    """A run's patches, each for one named range of poses and one target."""

    run: Run
    source: Source
    camera: Camera
    config: PatchConfig

    def with_steps(self, steps: int) -> "PatchBank":
        return dataclasses.replace(self, config=self.config.updated({"steps": steps}))

    def path(self, range_name: str, target: int) -> Path:
        return self.run.folder / "patches" / range_name / f"{target}.png"

    def load(self, range_name: str, targets: Sequence[int]) -> np.ndarray:
        return np.stack([load_patch(self.path(range_name, target)) for target in targets])

    def trainer(self, ranges: Sequence[PoseRange], targets: Sequence[int]) -> PatchTrainer:
        return PatchTrainer.create(
            self.source.train_key,
            [self.source.classifier],
            targets,
            ranges,
            self.camera,
            self.config,
            outline=outline(self.config.shape, self.config.resolution),
        )

    def training_inputs(self) -> dict[str, str]:
        """Checks that patches can be trained. Returns their part of `Experiment.inputs`."""
        self.trainer([PoseRange()], [0])
        return {"shape_sha256": digest(outline(self.config.shape, self.config.resolution))}

    def work(self, name: str, photos: PhotoInputs, count: int, poses: PoseRange) -> Work:
        """For `--dry_run`: training `count` patches over `poses`."""
        targets = range(min(count, self.source.classifier.num_classes, _SAMPLED_TARGETS))
        return photos.training_work(name, self.trainer([poses], targets), count / len(targets))

    def train(
        self, stage: str, ranges: Mapping[str, PoseRange], targets: Sequence[int], photos: Any
    ) -> None:
        """Writes a patch for every named range and target that does not have one yet."""

        def train_group(name: str, range_names: Sequence[str], targets: Sequence[int]) -> None:
            files = list(itertools.starmap(self.path, itertools.product(range_names, targets)))
            if all(file.exists() for file in files):
                return
            trainer = self.trainer([ranges[range_name] for range_name in range_names], targets)
            state = train_patches(self.run, name, trainer, photos)
            for file, patch in zip(files, np.concatenate(np.asarray(state.patch)), strict=True):
                file.parent.mkdir(parents=True, exist_ok=True)
                write_bytes(file, encode_png(patch))

        planned = groups(list(ranges), targets, self.config.resolution)
        jobs = {}
        for number, (range_names, group_targets) in enumerate(planned, start=1):
            name = f"{stage}_{number}_of_{len(planned)}"
            jobs[name] = partial(train_group, name, range_names, group_targets)
        self.run.jobs.share(jobs)

    def gallery(self, ranges: Mapping[str, str], tiers: Mapping[str, list[int]]) -> list[Block]:
        """Figures 7 to 9: each tier's patches. `ranges` has each row's range name by its label."""
        figures: list[Block] = []
        for tier, targets in tiers.items():
            shown = targets[:_SHOWN_TARGETS]
            rows = [list(self.load(name, shown)) for name in ranges.values()]
            titles = [list(map(self.source.classifier.short_name, shown))]
            png = plots.gallery(rows, titles, list(ranges), inches=1.5)
            figures.append(Figure(f"patches_{tier}", f"Patches of the {tier} tier.", png))
        return figures


def groups(
    range_names: Sequence[str], targets: Sequence[int], resolution: int
) -> list[tuple[Sequence[str], Sequence[int]]]:
    """The ranges and targets that are trained together, in groups that fit the device.

    On a small device the targets split first, and the ranges only once each target is alone.
    So the number of groups, which is in their checkpoints' names, tells how they were split.
    """
    most = most_patches(resolution)
    range_parts = _parts(range_names, min(_RANGES, most))
    most_targets = most // len(range_parts[0]) if most >= _RANGES else 1
    return list(itertools.product(range_parts, _parts(targets, min(_TARGETS, most_targets))))


def _parts(items: Sequence[Any], limit: int) -> list[Sequence[Any]]:
    size = even_batch_size(len(items), limit)
    return [items[i * size : (i + 1) * size] for i in range(math.ceil(len(items) / size))]
