"""Test a saved patch, or anyone's patch image, on any model and photos without training."""

import dataclasses
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import Settings, option
from patch3d.data.patch_file import load_patch
from patch3d.experiments.shared.photo_inputs import (
    PhotoInputs,
    Source,
    SourceSettings,
    test_images_setting,
)
from patch3d.experiments.shared.scoring import (
    GOAL_HELP,
    TARGET_HELP,
    PatchTest,
    Scoring,
    targets_for,
    unused_target,
)
from patch3d.goals.aim import DEFAULT_GOAL, Aim, goal_named
from patch3d.optimization.config import side_setting
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import Camera
from patch3d.rendering.rig import Rig
from patch3d.reporting.report import Findings
from patch3d.runner.directory import HISTORY, RunDirectory
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run

_EXPERIMENTS_THAT_TRAIN_PATCHES = ("patch", "screening", "tables")


@dataclasses.dataclass(frozen=True)
class TransferSettings(Settings):
    source: SourceSettings = SourceSettings()
    test_images: int = test_images_setting()
    patch: str | None = option(None, "An image of the patch.", path=True)
    goal: str = option(DEFAULT_GOAL, GOAL_HELP)
    # A default target would score someone's patch against the wrong class without a word.
    target: str | None = option(None, TARGET_HELP)
    side: float = side_setting()
    camera: Camera = Camera()
    conditions: Conditions = Conditions()
    scoring: Scoring = Scoring()

    def __post_init__(self) -> None:
        super().__post_init__()
        goal_named(self.goal)  # Refuses an unknown one.
        self.scoring.side(self.side)  # Refuses two sizes.

    def unused(self) -> dict[str, str]:
        return self.scoring.unused_side() | unused_target(self.goal)


def _training_photos(patch: Path) -> list[str]:
    """A patch that still lies in its run brings the digests of the photos that it trained on."""
    for directory in map(RunDirectory, patch.resolve().parents[:3]):
        if (
            directory.started
            and directory.record()["experiment"] in _EXPERIMENTS_THAT_TRAIN_PATCHES
        ):
            return directory.history()["photos"] if (directory.folder / HISTORY).is_file() else []
    return []


class TransferExperiment(Experiment):
    name = "transfer"
    defaults = TransferSettings()
    trains = False
    implied_by = ("patch",)

    def __init__(self, settings: TransferSettings, run: Run) -> None:
        lacks_target = goal_named(settings.goal).uses_target and settings.target is None
        if settings.patch is None or lacks_target:
            raise InputError(
                "give --patch, an image file, and the --target that it imitates "
                "or --goal=misclassify"
            )
        self.run = run
        self.file = Path(settings.patch)
        pixels = load_patch(self.file)
        source = Source(settings.source)
        self.test = PatchTest(
            settings.scoring,
            source.classifier,
            Aim.create(
                source.classifier, settings.goal, targets_for(settings.goal, settings.target)
            ),
            Rig(settings.camera, settings.scoring.side(settings.side), settings.conditions),
            source.test_count(settings.test_images),
        )
        trained_on = _training_photos(self.file)
        self.photos = PhotoInputs.held_out(source, trained_on, settings.test_images)
        self.inputs = self.photos.digests | {"patch_sha256": digest(pixels)}

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.photos.model_in_format_1(self.run)

    def evaluation_work(self) -> list[Work]:
        return [self.test.work(self.photos)]

    def evaluate(self, folder: Path) -> Findings:
        return self.test.run(self.photos, self.file, folder)
