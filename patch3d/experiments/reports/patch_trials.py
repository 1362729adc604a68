"""The record of one patch's test, from which its report is made."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from patch3d.evaluation.sweep import Sweep
from patch3d.evaluation.trials import Outcomes, WithoutPatch, trial_backdrops
from patch3d.experiments.shared.paper_studies import LABELS
from patch3d.goals.aim import Aim
from patch3d.rendering.geometry import Pose
from patch3d.rendering.poses import PoseGrid, PoseRange
from patch3d.rendering.rig import Rig
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True, eq=False)
class PatchTrials:
    """A patch on `n` test photos: first at the poses of `grid`, then at some from `trained`.

    Attributes:
        key: Drew the photos' conditions.
        in_metres: Lengths are in metres, and not in an arbitrary unit.
        poses, outcomes: Their fields have shape (n, trials).
        with_grey_patch: The outcomes of a grey patch at the same poses, if one was tried.
    """

    key: PRNGKeyArray
    patch: Float[np.ndarray, "ph pw channels"]
    patch_file: str
    aim: Aim
    classifier: Classifier
    rig: Rig
    in_metres: bool
    grid: PoseGrid
    trained: PoseRange
    files: Sequence[Path]
    photos: Any
    poses: Pose
    outcomes: Outcomes
    with_grey_patch: Outcomes | None
    without_patch: WithoutPatch
    labels: Int[np.ndarray, " n"] | None

    @property
    def target(self) -> int | None:
        return self.aim.target_of(0)

    def swept(self, outcomes: Outcomes) -> Sweep:
        """The part of `outcomes` that lies on the grid."""
        return Sweep.of(self.grid, self.target, outcomes.select(np.s_[:, : self.grid.size]))

    def drawn(self, outcomes: Outcomes) -> Outcomes:
        """The part of `outcomes` whose poses were drawn from the ranges."""
        return outcomes.select(np.s_[:, self.grid.size :])

    def label(self, axis: str) -> str:
        """An axis's name in plots, with its unit."""
        return LABELS[axis] + (" (m)" if self.in_metres and axis in "xyz" else "")

    def pictures(self, photo: int, poses: Pose) -> np.ndarray:
        """What the model saw of one photo at each pose."""
        rows = np.array([photo])
        backdrop = trial_backdrops(self.key, self.rig, self.photos[rows], rows)
        sources = np.zeros(len(poses.z), int)
        return np.asarray(self.rig.pictures(self.patch, backdrop, sources, poses))
