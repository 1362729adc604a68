"""Sticker attacks against their area, on a model defended by DOA (design paper, Figure 13)."""

import dataclasses
from pathlib import Path

from artifact_design.attacks.suite import AttackConfig
from artifact_design.defenses.doa import DOADefense
from artifact_design.experiments import assessment_report as report
from artifact_design.experiments.assessment import AssessmentSettings
from artifact_design.experiments.standard_run import StandardExperiment, StandardSettings
from artifact_design.training import TrainConfig
from patch3d.core.report import Findings
from patch3d.core.runs import Run


@dataclasses.dataclass(frozen=True)
class StickersSettings(StandardSettings):
    assessment: AssessmentSettings = AssessmentSettings(AttackConfig(attacks="rp2_4"))
    training: TrainConfig = TrainConfig(defense=DOADefense())


class StickersExperiment(StandardExperiment):
    name = "stickers"
    defaults = StickersSettings()

    def __init__(self, settings: StickersSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.settings = settings

    def train(self) -> None:
        config = self.settings.training
        trainer = self.trainer(config)
        state = self.run.train("original", trainer.start(), trainer.advance, config.steps)
        self.save("original", self.standard, state)

    def evaluate(self, folder: Path) -> Findings:
        (assessed, scenes), settings = self.attack("original"), self.settings.assessment
        return Findings(
            title=f"Stickers on the standard {self.standard.name}",
            metrics=report.metrics(assessed, settings),
            summary=report.summary(assessed, settings),
            sections={"A model trained with DOA": report.blocks("original", assessed, settings)},
            records={"images": report.records(assessed, scenes, "scene")},
            arrays={"adversarial": assessed.result.adversarial},
            warnings=assessed.warnings,
            failure=self.assess.failure(assessed),
        )
