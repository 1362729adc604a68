"""Sticker attacks against their area, on a model defended by DOA (design paper, Figure 13)."""

import dataclasses
from pathlib import Path
from typing import Self

from artifact_design.defenses.training.doa import DOADefense
from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports import assessment_report
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.held_out import HeldOutAttacks, attacked_images_setting
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.experiments.shared.workload import Workload
from artifact_design.training.config import TrainConfig
from patch3d.core.settings import Settings
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class StickersSettings(Settings):
    """By default the model trains against stickers with DOA, and RP2 attacks it with four."""

    seed: int = seed_setting()
    test_images: int = attacked_images_setting()
    source: StandardSettings = StandardSettings()
    assessment: AssessmentSettings = AssessmentSettings(AttackConfig(attacks=("rp2_4",)))
    training: TrainConfig = TrainConfig(defense=DOADefense())

    def unused(self) -> dict[str, str]:
        return self.training.unused_without_validation()


class StickersExperiment(Experiment):
    """Trains one model on the standard as it is, and attacks it."""

    name = "stickers"
    defaults = StickersSettings()

    def __init__(self, settings: StickersSettings, run: Run, source: StandardInputs) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.models = ModelStore(run, source.scenes)
        self.workload = Workload(source.standard, source.scenes)
        self.attacks = HeldOutAttacks(
            settings.assessment, settings.test_images, source, self.models
        )
        self.inputs = source.digests | self.attacks.inputs

    @classmethod
    def for_training(cls, settings: StickersSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.named_by(settings.source))

    @classmethod
    def for_evaluation(cls, settings: StickersSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run))

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        return [self.workload.training("Training", self.settings.training, models=1)]

    def evaluation_work(self) -> list[Work]:
        classifier = self.workload.untrained(self.settings.training)
        return [self.attacks.work(models=1, classifier=classifier)]

    def train(self) -> None:
        settings = self.settings
        self.models.train(ORIGINAL, settings.seed, self.source.standard, settings.training)

    def evaluate(self, folder: Path) -> Findings:
        assessed = self.attacks.assess(ORIGINAL, self.settings.seed)
        self.inputs |= self.attacks.inputs
        defense = self.settings.training.values()["defense"]
        title = f"The standard {self.source.standard.name}, with the defence {defense}"
        return assessment_report.findings(title, ORIGINAL, assessed, self.attacks.assessment)
