"""Sticker attacks against their area, on a model defended by DOA (design paper, Figure 13)."""

import dataclasses
from pathlib import Path

from artifact_design.defenses.training.doa import DOADefense
from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports import assessment_report as report
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.model_store import AttackedSettings, StandardExperiment
from artifact_design.training.config import TrainConfig
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class StickersSettings(AttackedSettings):
    assessment: AssessmentSettings = AssessmentSettings(AttackConfig(attacks=("rp2_4",)))
    training: TrainConfig = TrainConfig(defense=DOADefense())

    def unused(self) -> dict[str, str]:
        return self.training.unused_without_validation()


class StickersExperiment(StandardExperiment):
    name = "stickers"
    defaults = StickersSettings()

    def __init__(self, settings: StickersSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.settings = settings
        self.assess = self.assessment(settings.assessment)

    def training_work(self) -> list[Work]:
        return [self.models_work("Training", self.settings.training, 1)]

    def evaluation_work(self) -> list[Work]:
        return [self.assess.work(self.settings.test_images, self.untrained(self.settings.training))]

    def train(self) -> None:
        self.train_model("original", self.settings.seed, self.standard, self.settings.training)

    def evaluate(self, folder: Path) -> Findings:
        s = self.settings
        assessed = self.attack(self.assess, "original", s.seed, s.test_images)
        title = f"The standard {self.standard.name}, with the defence {s.values()['defense']}"
        return report.findings(title, "original", assessed, self.assess)
