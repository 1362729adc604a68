"""Train one patch over a range of poses, then test it on held-out photos."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import setting
from patch3d.data.files import write_bytes
from patch3d.data.images import encode_png
from patch3d.experiments.shared.photo_inputs import PhotoExperiment, TrainingSettings
from patch3d.experiments.shared.scoring import Scoring, score
from patch3d.models.identity import model_record
from patch3d.models.loading import load_classifier
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import PatchTrainer
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class PatchSettings(TrainingSettings):
    other_models: str | None = setting(
        None, "Further models to train against, separated by commas. The tests use --model."
    )
    scoring: Scoring = Scoring()
    patch: PatchConfig = PatchConfig()

    def unused(self) -> dict[str, str]:
        return self.scoring.unused()  # Training takes its side from there too.

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """It took the further models' bare weights for ImageNet's."""
        implied = super().implied_by_format_1(stored)
        return implied | {"assume": "imagenet"} if stored.get("other_models") else implied

    @property
    def other_model_names(self) -> list[str]:
        return [name.strip() for name in (self.other_models or "").split(",") if name.strip()]


class PatchExperiment(PhotoExperiment):
    name = "patch"
    defaults = PatchSettings()

    def __init__(self, settings: PatchSettings, run: Run) -> None:
        self.settings = settings
        super().__init__(settings, run)
        if not run.directory.finished:
            objective = self.trainer.objective
            others = map(model_record, settings.other_model_names, objective.classifiers[1:])
            records = np.array([text for record in others for text in record.values()], str)
            self.inputs["training_sha256"] = digest((records, objective.opacity))

    def inputs_in_format_1(self) -> dict[str, str]:
        objective = self.trainer.objective
        training = digest((objective.classifiers[1:], objective.opacity))
        return super().inputs_in_format_1() | {"training_sha256": training}

    def check(self, test_photos: int) -> None:
        s, models = self.settings, [self.classifier]
        s.scoring.trials(test_photos)
        self.classifier.class_index(s.scoring.target)
        if self.run.directory.finished:
            return
        for name in s.other_model_names:
            models.append(load_classifier(name, assume=s.description.assume))
            if (size := models[-1].preprocessing.size) != (first := models[0].preprocessing.size):
                raise InputError(
                    f"{name} takes images of {size}; give models that all take {first}"
                )
            if models[-1].preprocessing.channels > models[0].preprocessing.channels:
                raise InputError(
                    f"{name} takes colour, and the photos are read in grey for --model; "
                    "give the colour model as --model"
                )
        config = s.patch.updated({"side": s.scoring.rig.side})
        goal = ([s.scoring.target], [s.scoring.poses])
        self.trainer = PatchTrainer.create(self.train_key, models, *goal, s.camera, config)

    def training_work(self) -> list[Work]:
        return [self.sample_work("Training", self.trainer, 1)]

    def evaluation_work(self) -> list[Work]:
        return [
            forward_work(
                "Testing", self.settings.scoring.trials(len(self.test_files)), self.classifier
            )
        ]

    def train(self) -> None:
        state = self.optimize("patch", self.trainer)
        write_bytes(self.run.folder / "patch.png", encode_png(state.patch[0, 0]))
        self.save_history(losses=state.losses[0, 0].tolist())

    def evaluate(self, folder: Path) -> Findings:
        found = score(self, self.settings.scoring, self.run.folder / "patch.png", folder)
        png = plots.loss_curves({"patch": self.run.directory.history()["losses"]})
        training = {"Training": [Figure("loss", "The mean of -log p(target).", png)]}
        return dataclasses.replace(found, sections={**found.sections, **training})
