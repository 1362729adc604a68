"""Models trained on real or on synthetic signs, tested on both (design paper, Table II)."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from artifact_design.defenses.training import DEFENSES
from artifact_design.experiments.reports import standards_report
from artifact_design.experiments.shared.held_out import HeldOut
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.experiments.shared.workload import Workload
from artifact_design.synthesis.gtsrb import load_gtsrb
from artifact_design.training.config import TrainConfig
from artifact_design.training.photo_source import PhotoSource
from patch3d.core.checks import as_float
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.names import listed
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, option, setting
from patch3d.core.statistics import format_rate, rate
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run
from patch3d.victims.victim import predict

_PHOTO_ROW = "gtsrb"  # The row whose model trains on real photos. The others name a defence.
_MOST_CLASSES_SHOWN = 10
_PUBLISHED = {  # The paper's accuracies on synthetic signs and on GTSRB.
    _PHOTO_ROW: "none / 97.2%",
    "plain": "93.3% / 79.5%",
    "score": "86.5% / 73.5%",
    "doa": "95.8% / 93.4%",
}


@dataclasses.dataclass(frozen=True)
class RealismSettings(Settings):
    """Each row of the table has its own defence, so only what they share can be set."""

    seed: int = seed_setting()
    gtsrb: str | None = option(
        None, "The folder of GTSRB, the photos of German traffic signs.", path=True
    )
    rows: Names = setting(
        (_PHOTO_ROW, "plain", "score", "doa"),
        "The models: gtsrb trains plainly on its photos, and a defence's name on synthetic signs.",
    )
    architecture: str = setting("resnet18", "The network to train.", choices=ARCHITECTURES)
    steps: int = setting(12_000, "Optimiser steps for each model.", 1, 10**7)
    batch_size: int = setting(512, "Images in each step.", 2, 2**16)
    attack_steps: int | None = setting(
        None, "Steps of the training attacks. Left out, each defence's own.", 1, 1000
    )
    source: StandardSettings = StandardSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = listed(self.rows, [_PHOTO_ROW, *DEFENSES], "row")
        object.__setattr__(self, "rows", rows)

    def unused(self) -> dict[str, str]:
        if any("attack_steps" in self.training(row).declared() for row in self.rows):
            return {}
        return {"attack_steps": "no row trains on attacks"}

    def training(self, row: str) -> TrainConfig:
        """Returns how the model of one row trains."""
        config = TrainConfig(
            architecture=self.architecture, steps=self.steps, batch_size=self.batch_size
        )
        config = config.updated({"defense": "plain" if row == _PHOTO_ROW else row})
        if self.attack_steps and "attack_steps" in config.declared():
            return config.updated({"attack_steps": self.attack_steps})
        return config


class RealismExperiment(Experiment):
    """Trains a model for each row, and scores it on synthetic signs and on GTSRB's test photos.

    Attributes:
        training_photos: GTSRB's training photos, if a model is still to be trained on them.
    """

    name = "realism"
    defaults = RealismSettings()

    def __init__(
        self,
        settings: RealismSettings,
        run: Run,
        source: StandardInputs,
        training_photos: PhotoSource | None,
    ) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.training_photos = training_photos
        self.test_photos = load_gtsrb(_gtsrb_folder(settings), source.standard)
        self.models = ModelStore(run, source.scenes)
        self.inputs = dict(source.digests)
        if training_photos is not None:
            self.inputs["gtsrb_training_sha256"] = digest(training_photos)

    @classmethod
    def for_training(cls, settings: RealismSettings, run: Run) -> Self:
        gtsrb = _gtsrb_folder(settings)
        source = StandardInputs.named_by(settings.source)
        training_photos = None
        if _PHOTO_ROW in settings.rows:
            training_photos = PhotoSource.create(load_gtsrb(gtsrb, source.standard, split="train"))
        return cls(settings, run, source, training_photos)

    @classmethod
    def for_evaluation(cls, settings: RealismSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run), training_photos=None)

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        workload = Workload(self.source.standard, self.source.scenes)
        return [
            workload.training(f"Training, {row}", self.settings.training(row), models=1)
            for row in self.settings.rows
        ]

    def train(self) -> None:
        self.models.save_standard(ORIGINAL, self.source.standard)
        self.run.jobs.share({row: partial(self._train_model, row) for row in self.settings.rows})

    def _train_model(self, row: str) -> None:
        self.models.train(
            name=f"models/{row}",
            seed=self.settings.seed,
            standard=self.source.standard,
            config=self.settings.training(row),
            source=self.training_photos if row == _PHOTO_ROW else None,
        )

    def evaluate(self, folder: Path) -> Findings:
        held_out = HeldOut(self.models.folder(ORIGINAL), self.settings.seed)
        metrics = {}
        summary = {}
        predictions = {}
        table_rows = []
        for row in self.settings.rows:
            classifier = self.models.classifier(f"models/{row}")
            predictions[row] = predict(classifier, self.test_photos.pixels)
            real = rate(predictions[row] == self.test_photos.labels)
            classified = held_out.classify(classifier)
            synthetic = rate(classified.correct, classified.scenes)
            metrics[row] = {"benign": synthetic, "gtsrb_benign": real}
            trained_on = "GTSRB, plain" if row == _PHOTO_ROW else f"synthetic signs, {row}"
            summary[f"On GTSRB; trained on {trained_on}"] = format_rate(real)
            published = _PUBLISHED.get(row, "")
            table_rows.append([trained_on, format_rate(synthetic), format_rate(real), published])
        header = ["Trained on", "Synthetic test", "GTSRB test", "The paper's"]
        return Findings(
            title=f"How real the synthetic signs of {self.source.standard.name} are",
            metrics=metrics,
            summary=summary,
            sections={
                "What the models received: Figure 12": [self._first_images(held_out)],
                "Benign accuracy: Table II": [
                    Table(header, table_rows),
                    "The synthetic intervals count scenes. GTSRB's count photos, though about 30 "
                    "show each real sign.",
                ],
            },
            records={"gtsrb": standards_report.photo_records(self.test_photos, predictions)},
        )

    def _first_images(self, held_out: HeldOut) -> Figure:
        names = self.source.standard.class_names
        real_labels = np.asarray(self.test_photos.labels)
        shown = np.unique(real_labels)[:_MOST_CLASSES_SHOWN]

        def first_of_each_class(images: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
            return [as_float(images[np.argmax(labels == label)]) for label in shown]

        synthetic = held_out.first(len(names))
        rows = [
            first_of_each_class(synthetic.images, synthetic.labels),
            first_of_each_class(self.test_photos.pixels, real_labels),
        ]
        png = plots.gallery(rows, [[names[label] for label in shown]], ["synthetic", "GTSRB"])
        return Figure("figure12", "The first test image of each class.", png)


def _gtsrb_folder(settings: RealismSettings) -> str:
    if settings.gtsrb is None:
        raise InputError("--gtsrb is missing; give the folder that holds GTSRB")
    return settings.gtsrb
