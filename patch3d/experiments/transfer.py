"""Test a saved patch, or anyone's patch image, on any model and photos without training."""

import dataclasses
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import setting
from patch3d.data.patch_file import load_patch
from patch3d.experiments.shared.photo_inputs import PhotoExperiment, PhotoSettings
from patch3d.experiments.shared.scoring import Scoring, score
from patch3d.reporting.report import Findings
from patch3d.runner.directory import HISTORY
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class _Unaimed(Scoring):
    """A default target would score someone's patch against the wrong class without a word."""

    target: str | None = setting(  # type: ignore[assignment]
        None, "The class that the patch imitates: an index or a name.", evaluation=True
    )


@dataclasses.dataclass(frozen=True)
class TransferSettings(PhotoSettings):
    patch: str | None = setting(None, "An image of the patch.", evaluation=True, path=True)
    scoring: Scoring = _Unaimed()


def _training_photos(patch: Path) -> list[str]:
    """A patch that still lies in its run brings the digests of the photos that it trained on."""
    for run in map(Run, patch.resolve().parents[:3]):
        if run.directory.started and run.directory.record()["experiment"] in (
            "patch",
            "screening",
            "tables",
        ):
            return run.directory.history()["photos"] if (run.folder / HISTORY).is_file() else []
    return []


class TransferExperiment(PhotoExperiment):
    name = "transfer"
    defaults = TransferSettings()
    trains = False
    implied_by = ("patch",)

    def __init__(self, settings: TransferSettings, run: Run) -> None:
        if settings.patch is None or settings.scoring.target is None:
            raise InputError("give --patch, an image file, and the --target that it imitates")
        self.settings, self.file = settings, Path(settings.patch)
        pixels = load_patch(self.file)
        super().__init__(settings, run, _training_photos(self.file))
        self.inputs["patch_sha256"] = digest(pixels)

    def check(self, test_photos: int) -> None:
        self.settings.scoring.trials(test_photos)
        self.classifier.class_index(self.settings.scoring.target)

    def evaluation_work(self) -> list[Work]:
        return [
            forward_work(
                "Testing", self.settings.scoring.trials(len(self.test_files)), self.classifier
            )
        ]

    def evaluate(self, folder: Path) -> Findings:
        return score(self, self.settings.scoring, self.file, folder)
