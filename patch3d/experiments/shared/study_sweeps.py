"""Sweeping all the patches of a study, in steps that resume and that an array's tasks share."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from patch3d.core.hashing import digest
from patch3d.core.hooks import Arrays
from patch3d.evaluation.sweep import Sweep, grid_poses
from patch3d.evaluation.trials import Outcomes, WithoutPatch, run_trials, run_without_patch
from patch3d.experiments.shared.paper_studies import range_name
from patch3d.experiments.shared.patch_bank import PatchBank
from patch3d.experiments.shared.photo_inputs import PhotoInputs
from patch3d.goals.aim import DEFAULT_GOAL, Aim
from patch3d.rendering.poses import PoseGrid, PoseRange
from patch3d.runner.progress import progress_bar

_PHOTOS_PER_STEP = 64  # An interrupted sweep resumes after the last whole step.


@dataclasses.dataclass(frozen=True, eq=False)
class StudySweeps:
    """Tries a bank's patches for `targets` on the test photos.

    `fingerprint` is text that differs between evaluations whose trials differ.
    """

    bank: PatchBank
    photos: PhotoInputs
    targets: list[int]
    fingerprint: str

    def without_patch(self) -> WithoutPatch:
        """The model on the photos alone. The verdicts have a row for each target."""
        classifier = self.photos.source.classifier
        aim = Aim.create(classifier, DEFAULT_GOAL, self.targets)
        rig = self.bank.config.rig(self.bank.camera)
        parts = [
            run_without_patch(key, classifier, aim, self.photos.test_photos[rows], rig)
            for key, rows in self._steps()
        ]
        return jax.tree.map(lambda *fields: np.concatenate(fields, -1), *parts)

    def sweep(
        self, name: str, grid: PoseGrid, ranges: Sequence[PoseRange]
    ) -> dict[tuple[PoseRange, int], Sweep]:
        """Each range's and target's patch, from its 8-bit file, in one pass over the photos."""
        source = self.photos.source
        photos = self.photos.test_photos
        rig = self.bank.config.rig(self.bank.camera)
        pairs = [(trained, target) for trained in ranges for target in self.targets]
        patches = np.concatenate(
            [self.bank.load(range_name(span), self.targets) for span in ranges]
        )
        aim = Aim.create(source.classifier, DEFAULT_GOAL, [target for _, target in pairs])
        poses = grid_poses(source.test_key, grid, len(photos), rig, photos.shape[1:3])
        memo = self.bank.run.cache.memo(digest((patches, np.array(self.fingerprint)))[:16])
        with progress_bar(f"{name} sweep", poses.z.size * len(patches), "image") as bar:

            def attempt(key: PRNGKeyArray, rows: np.ndarray) -> Arrays:
                return run_trials(
                    key, source.classifier, patches, aim, photos[rows], poses[rows], rig, bar.update
                )._asdict()

            steps = {
                f"sweep_{name}_{number}": partial(
                    memo, f"{name}-outcomes-{number}", partial(attempt, key, rows)
                )
                for number, (key, rows) in enumerate(self._steps())
            }
            self.bank.run.jobs.fill_cache(steps)
            parts = [Outcomes(**step()) for step in steps.values()]
        outcomes = jax.tree.map(lambda *fields: np.concatenate(fields, 1), *parts)
        return {
            (trained, target): Sweep.of(grid, target, outcomes.select(index))
            for index, (trained, target) in enumerate(pairs)
        }

    def _steps(self) -> list[tuple[PRNGKeyArray, np.ndarray]]:
        """The test photos in parts, each with the key that draws its light, blur and noise."""
        count = len(self.photos.test_photos)
        parts = np.array_split(np.arange(count), math.ceil(count / _PHOTOS_PER_STEP))
        key = self.photos.source.test_key
        return [(jax.random.fold_in(key, number), rows) for number, rows in enumerate(parts)]
