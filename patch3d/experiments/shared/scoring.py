"""Testing one patch on held-out photos: in its range of poses, along a sweep, and at its worst."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from patch3d.core.errors import InputError
from patch3d.core.setting_values import Range
from patch3d.core.settings import Settings, option
from patch3d.data.patch_file import export_patch, load_patch, print_pixels
from patch3d.evaluation.sweep import grid_poses
from patch3d.evaluation.trials import Outcomes, check_trials, run_trials, run_without_patch
from patch3d.evaluation.worst_case import CANDIDATES, WorstCase, search_worst_poses
from patch3d.experiments.reports.patch_report import findings
from patch3d.experiments.reports.patch_trials import PatchTrials
from patch3d.experiments.shared.paper_studies import SWEPT
from patch3d.experiments.shared.photo_inputs import PhotoInputs
from patch3d.goals import GOALS
from patch3d.goals.aim import Aim, goal_named
from patch3d.optimization.trainer import GREY
from patch3d.rendering.geometry import DEFAULT_SIDE, Pose
from patch3d.rendering.poses import DrivePast, PoseGrid, PoseRange
from patch3d.rendering.rig import Rig
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar
from patch3d.victims.classifier import Classifier

GOAL_HELP = (
    f"What the patch is to achieve: {', '.join(GOALS)}. imitate makes the model predict --target, "
    "and misclassify makes it predict anything but what it does without the patch."
)
TARGET_HELP = "The class that the patch imitates: an index or a name."
_RANGE_SALT = (
    2**30
)  # Folded into the key that draws poses from the ranges. Photos' numbers are less.


def unused_target(goal: str) -> dict[str, str]:
    """For `Settings.unused`: `target`, if the goal has none."""
    return {} if goal_named(goal).uses_target else {"target": f"the goal {goal} has no target"}


def targets_for(goal: str, target: str | None) -> list[str] | None:
    """The target as `Aim.create` takes it. A preset's target is dropped if the goal has none."""
    return [target] if goal_named(goal).uses_target and target is not None else None


@dataclasses.dataclass(frozen=True)
class Scoring(Settings):
    """The poses at which a patch is trained and tested, and its size in print."""

    side_mm: float | None = option(
        None, "The patch's side in millimetres. Distances are then in metres.", 1, 10**6
    )
    dpi: float = option(150.0, "The resolution of the files for printing, with side_mm.", 1, 4800)
    test_poses: int = option(10, "Poses from the ranges to try on each test photo.", 1, 10**4)
    sweep_axis: str | None = option(
        None, "The axis to sweep. Left out: yaw_deg, or z in a drive-past.", choices=tuple(SWEPT)
    )
    sweep_range: Range | None = option(
        None, "The swept axis's range. Left out, the paper's.", -1e6, 1e6
    )
    sweep_points: int = option(61, "Points on each swept axis.", 2, 10**4)
    second_axis: str | None = option(
        None, "A second axis to sweep, for a heatmap.", choices=tuple(SWEPT)
    )
    second_range: Range | None = option(None, "The second axis's range.", -1e6, 1e6)
    worst_case_rounds: int = option(0, "Rounds of search for each photo's worst pose.", 0, 100)
    mounting: PoseRange = PoseRange()
    drive: DrivePast = DrivePast()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side_mm:
            print_pixels(self.side_mm, self.dpi)  # Refuses too large a print.
        self.grid()  # Refuses axes that make no grid.

    def unused(self) -> dict[str, str]:
        reasons = {} if self.side_mm else {"dpi": "side_mm is missing"}
        if self.second_axis is None:
            reasons["second_range"] = "second_axis is missing"
        if self.drive.enabled:
            reasons["z"] = "the drive-past sets it"
        return reasons

    def unused_side(self) -> dict[str, str]:
        """For the `unused` of the settings that own `side`."""
        return {"side": "side_mm gives it"} if self.side_mm else {}

    def side(self, given_side: float) -> float:
        """The patch's side in the unit of distances: from `side_mm`, or else `given_side`."""
        if self.side_mm and given_side != DEFAULT_SIDE:
            raise InputError("side and side_mm are both given; give one")
        return self.side_mm / 1000 if self.side_mm else given_side

    @property
    def poses(self) -> PoseRange:
        return self.drive.poses(self.mounting) if self.drive.enabled else self.mounting

    def grid(self) -> PoseGrid:
        """The swept axes, with the others at the middle of their ranges."""
        first_axis = self.sweep_axis or ("z" if self.drive.enabled else "yaw_deg")
        axes = {}
        for axis, given in [(first_axis, self.sweep_range), (self.second_axis, self.second_range)]:
            if axis is None:
                continue
            follows_drive = self.drive.enabled and axis == "z"
            low, high = given or (self.poses.z if follows_drive else SWEPT[axis])
            if low == high or axis in axes:
                raise InputError(
                    f"the sweep has {axis} twice or at one value; give other ranges or axes"
                )
            axes[axis] = np.linspace(low, high, self.sweep_points)
        return self.poses.grid(**axes)


class PatchTest:
    """The test of one patch. Making it checks the aim and the number of trials."""

    def __init__(
        self, settings: Scoring, classifier: Classifier, aim: Aim, rig: Rig, most_photos: int
    ) -> None:
        self.settings = settings
        self.classifier = classifier
        self.aim = aim
        self.rig = rig
        check_trials(most_photos * self._trials_per_photo)

    @property
    def has_grey_control(self) -> bool:
        """Merely covering part of a photo can meet a goal that has no target."""
        return not self.aim.goal.uses_target

    @property
    def _trials_per_photo(self) -> int:
        poses = self.settings.grid().size + self.settings.test_poses
        patches = 2 if self.has_grey_control else 1
        return patches * poses + CANDIDATES * self.settings.worst_case_rounds

    def work(self, inputs: PhotoInputs) -> Work:
        """For `--dry_run`."""
        trials = len(inputs.test_files) * self._trials_per_photo
        return forward_work("Testing", trials, self.classifier)

    def run(self, inputs: PhotoInputs, file: Path, folder: Path) -> Findings:
        """Tests the 8-bit file that users get: `file` or, given a size, its export in `folder`."""
        settings = self.settings
        key = inputs.source.test_key
        photos = inputs.test_photos
        if settings.side_mm:
            file = _exported(load_patch(file), folder, settings.side_mm, settings.dpi)
        patch = load_patch(file)
        poses = self._poses(key, len(photos), photos.shape[1:3])
        without_patch = run_without_patch(key, self.classifier, self.aim, photos, self.rig)
        aim = self.aim.with_truths(without_patch.predictions)

        def outcomes_of(name: str, texture: np.ndarray) -> Outcomes:
            with progress_bar(name, poses.z.size, "image") as bar:
                return run_trials(
                    key, self.classifier, texture[None], aim, photos, poses, self.rig, bar.update
                ).select(0)

        outcomes = outcomes_of("sweep", patch)
        grey = outcomes_of("grey patch", _greyed(patch)) if self.has_grey_control else None
        trials = PatchTrials(
            key=key,
            patch=patch,
            patch_file=file.name,
            aim=aim,
            classifier=self.classifier,
            rig=self.rig,
            in_metres=bool(settings.side_mm) or settings.drive.enabled,
            grid=settings.grid(),
            trained=settings.poses,
            files=inputs.test_files,
            photos=photos,
            poses=poses,
            outcomes=outcomes,
            with_grey_patch=grey,
            without_patch=without_patch,
            labels=inputs.labels,
        )
        worst = self._worst_case(trials) if settings.worst_case_rounds else None
        nan_succeeds = outcomes.verdicts[outcomes.predictions < 0].any()
        warnings = inputs.warnings(
            [outcomes.predictions], "successes" if nan_succeeds else "failures"
        )
        return findings(trials, worst, inputs.counts, warnings)

    def _poses(self, key: PRNGKeyArray, count: int, shape: tuple[int, ...]) -> Pose:
        """For each photo, the grid's poses and then some from the ranges."""
        swept = grid_poses(key, self.settings.grid(), count, self.rig, shape)
        range_key = jax.random.fold_in(key, _RANGE_SALT)
        draws = (count, self.settings.test_poses)
        drawn = self.settings.poses.sample(range_key, draws, self.rig, shape)
        return jax.tree.map(lambda *fields: np.concatenate(fields, 1), swept, drawn)

    def _worst_case(self, trials: PatchTrials) -> WorstCase:
        """The worst of a search, and of the other trials that lie within the ranges."""
        rounds = self.settings.worst_case_rounds
        with progress_bar("worst case", len(trials.photos) * CANDIDATES * rounds, "image") as bar:
            searched = search_worst_poses(
                trials.key,
                self.classifier,
                trials.patch,
                trials.aim,
                trials.photos,
                trials.trained,
                self.rig,
                rounds,
                bar.update,
            )
        drawn = np.ones(self.settings.test_poses, bool)
        in_range = np.s_[:, np.concatenate([trials.trained.holds(trials.grid), drawn])]
        return searched.including(trials.poses[in_range], trials.outcomes.select(in_range))


def _exported(patch: np.ndarray, folder: Path, side_mm: float, dpi: float) -> Path:
    """Writes the files for printing, and returns the PNG's path."""
    folder.mkdir(parents=True, exist_ok=True)
    export_patch(folder / "patch_print.pdf", patch, side_mm, dpi)
    export_patch(folder / "patch_print.png", patch, side_mm, dpi)
    return folder / "patch_print.png"


def _greyed(patch: np.ndarray) -> np.ndarray:
    """A grey patch of the same outline."""
    grey = patch.copy()
    grey[..., :3] = GREY
    return grey
