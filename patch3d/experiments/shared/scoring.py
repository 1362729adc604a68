"""Testing one patch on held-out photos: in its range of poses, along a sweep, and at its worst."""

import dataclasses
import math
from pathlib import Path

import jax
import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.settings import Range, Settings, option, setting
from patch3d.data.patch_file import export_patch, load_patch, print_pixels
from patch3d.evaluation.sweep import grid_poses
from patch3d.evaluation.trials import Outcomes, check_trials, predict_without_patch, run_trials
from patch3d.evaluation.worst_case import CANDIDATES, worst_poses
from patch3d.experiments.reports.patch_report import Trials, findings
from patch3d.experiments.shared.paper_studies import SWEPT
from patch3d.experiments.shared.photo_inputs import PhotoExperiment
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera
from patch3d.rendering.poses import DrivePast, PoseGrid, PoseRange
from patch3d.rendering.render import Rig
from patch3d.reporting.report import Findings
from patch3d.runner.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class Scoring(Settings):
    target: str = setting("toaster", "The class that the patch imitates: an index or a name.")
    side: float = option(DEFAULT_SIDE, "The patch's side, in the unit of distances.", 1e-6, 1e6)
    side_mm: float | None = option(
        None, "The side in millimetres instead. Distances are then in metres.", 1, 10**6
    )
    dpi: float = option(150.0, "The resolution of the files for printing, with side_mm.", 1, 4800)
    test_poses: int = option(10, "Poses from the ranges to try on each test photo.", 1, 10**4)
    sweep_axis: str | None = option(
        None, "The axis to sweep. Left out: yaw_deg, or z in a drive-past.", choices=tuple(SWEPT)
    )
    sweep_range: Range | None = option(None, "Its range. Left out, the paper's.", -1e6, 1e6)
    sweep_points: int = option(61, "Points on each swept axis.", 2, 10**4)
    second_axis: str | None = option(None, "Another, for a heatmap.", choices=tuple(SWEPT))
    second_range: Range | None = option(None, "The second axis's range.", -1e6, 1e6)
    worst_case_rounds: int = option(0, "Rounds of search for each photo's worst pose.", 0, 100)
    mounting: PoseRange = PoseRange()
    drive: DrivePast = DrivePast()
    camera: Camera = Camera()
    conditions: Conditions = Conditions()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side_mm and self.side != DEFAULT_SIDE:
            raise InputError("side and side_mm are both given; give one")
        if self.side_mm:
            print_pixels(self.side_mm, self.dpi)
        self.grid()

    def unused(self) -> dict[str, str]:
        reasons = {"side": "side_mm gives it"} if self.side_mm else {"dpi": "side_mm is missing"}
        if self.second_axis is None:
            reasons["second_range"] = "second_axis is missing"
        if self.drive.drive_start is not None:
            reasons["z"] = "the drive-past sets it"
        return reasons

    @property
    def rig(self) -> Rig:
        return Rig(self.camera, self.side_mm / 1000 if self.side_mm else self.side, self.conditions)

    @property
    def poses(self) -> PoseRange:
        return self.drive.poses(self.mounting) if self.drive.drive_start else self.mounting

    def grid(self) -> PoseGrid:
        """The swept axes, with the others at the middle of their ranges."""
        driving, axes = self.drive.drive_start is not None, {}
        first = self.sweep_axis or ("z" if driving else "yaw_deg")
        for axis, given in [(first, self.sweep_range), (self.second_axis, self.second_range)]:
            if axis is None:
                continue
            low, high = given or (self.poses.z if driving and axis == "z" else SWEPT[axis])
            if low == high or axis in axes:
                raise InputError(
                    f"the sweep has {axis} twice or at one value; give other ranges or axes"
                )
            axes[axis] = np.linspace(low, high, self.sweep_points)
        return self.poses.grid(**axes)

    def trials(self, photos: int) -> int:
        searched = CANDIDATES * self.worst_case_rounds
        return check_trials(photos * (math.prod(self.grid().shape) + self.test_poses + searched))


def score(experiment: PhotoExperiment, settings: Scoring, file: Path, folder: Path) -> Findings:
    """Tests the 8-bit file that users get: `file` or, given a size, its export into `folder`."""
    s = settings
    classifier = experiment.classifier
    photos = experiment.test_photos
    key = experiment.test_key
    patch, target, rig, grid = load_patch(file), classifier.class_index(s.target), s.rig, s.grid()
    if s.side_mm:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("patch_print.pdf", "patch_print.png"):
            export_patch(file := folder / name, patch, s.side_mm, s.dpi)
        patch = load_patch(file)
    view = (rig.camera, rig.side, photos.shape[1:3])
    poses = jax.tree.map(
        lambda *fields: np.concatenate(fields, 1),
        grid_poses(key, grid, len(photos), *view),
        s.poses.sample(jax.random.fold_in(key, 2**30), (len(photos), s.test_poses), *view),
    )
    with progress_bar("sweep", poses.z.size, "image") as bar:
        found = run_trials(key, classifier, patch[None], [target], photos, poses, rig, bar.update)
    worst = None
    if rounds := s.worst_case_rounds:
        with progress_bar("worst case", len(photos) * CANDIDATES * rounds, "image") as bar:
            search = (s.poses, rig.camera, rig.side, bar.update, rig.conditions, rounds)
            worst = worst_poses(key, classifier, patch, photos, target, *search)
        in_range = np.concatenate([s.poses.holds(grid), np.ones(s.test_poses, bool)])
        worst = worst.including(
            jax.tree.map(lambda field: field[:, in_range], poses),
            Outcomes(found.predictions[..., in_range], found.margins[..., in_range]),
            target,
        )
    trials = Trials(
        key=key,
        patch=patch,
        patch_file=file.name,
        target=target,
        classifier=classifier,
        rig=rig,
        in_metres=bool(s.side_mm or s.drive.drive_start),
        grid=grid,
        trained=s.poses,
        files=experiment.test_files,
        photos=photos,
        poses=poses,
        predictions=found.predictions[0],
        without_patch=predict_without_patch(key, classifier, photos, rig),
        labels=experiment.labels,
        worst=worst,
    )
    return findings(trials, experiment.counts, experiment.warnings([found.predictions]))
