"""Train the original and a colour-optimised standard on equal budgets, and compare them."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.drive_past import DriveConfig, DriveResult, drive_past_attack
from artifact_design.evaluation.caveats import Caveat
from artifact_design.experiments.reports import assessment_report as report
from artifact_design.experiments.reports import drive_report, standards_report
from artifact_design.experiments.reports.headline import (
    flagged,
    gate_failure,
    setbacks,
    warnings_of,
)
from artifact_design.experiments.shared.model_store import (
    ATTACKING,
    SearchExperiment,
    SearchSettings,
    key_for,
)
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.gtsrb import load_gtsrb
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run
from patch3d.victims.victim import predict

ARMS = ("original", "optimized")


@dataclasses.dataclass(frozen=True)
class SignsSettings(SearchSettings):
    gtsrb: str | None = setting(
        None, "GTSRB's folder, to score real photographs too.", evaluation=True, path=True
    )
    drive: DriveConfig = DriveConfig()

    def unused(self) -> dict[str, str]:
        return self.search.training.unused_without_validation()


class SignsExperiment(SearchExperiment):
    name = "signs"
    defaults = SignsSettings()
    settings: SignsSettings

    def __init__(self, settings: SignsSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.assess = self.assessment(settings.assessment)
        self.real = load_gtsrb(settings.gtsrb, self.standard) if settings.gtsrb else None

    def training_work(self) -> list[Work]:
        config = self.config
        return [self.models_work("Training", config.training, 2), self.colors_work(config, 1)]

    def evaluation_work(self) -> list[Work]:
        return [
            self.assess.work(
                2 * self.settings.test_images, self.untrained(self.settings.search.training)
            )
        ]

    def train(self) -> None:
        given, config = (self.settings.seed, self.standard), self.config
        self.run.jobs.share(
            {
                "original": partial(self.train_model, "original", *given, config.training),
                "optimized": partial(self.search_colors, "optimized", *given, config, self.classes),
            }
        )

    def evaluate(self, folder: Path) -> Findings:
        s, settings = self.settings, self.settings.assessment
        standards = {arm: load_standard(self.run.folder / arm) for arm in ARMS}
        metrics: dict[str, Any] = {"classes": self.standard.class_names}
        summary: dict[str, str] = {}
        sections, records, arrays = {}, {}, {}
        caveats: dict[str, tuple[Caveat, ...]] = {}
        for arm, standard in standards.items():
            assessed = self.attack(self.assess, arm, s.seed, s.test_images)
            if arm == "original":
                sections["What the model received"] = report.inputs(assessed)
                sections["The signs"] = [
                    *standards_report.signs("signs", standards),
                    *standards_report.visions("visions", standards["optimized"]),
                    standards_report.INTERVALS,
                ]
            metrics[arm] = {
                **standards_report.metrics(standard),
                **report.metrics(assessed, settings),
            }
            summary |= {f"{k}, {arm}": v for k, v in report.summary(assessed, settings).items()}
            sections[f"The {arm} standard"] = report.blocks(arm, assessed, settings)
            records[f"{arm}_images"] = report.records(assessed)
            arrays[f"{arm}_adversarial"] = assessed.result.adversarial
            caveats[f"the {arm} standard"] = assessed.caveats
        gains = _gains(metrics)
        worse = setbacks("The optimised standard", gains, settings.threats)
        against_gain = [*worse, *(caveat for each in caveats.values() for caveat in each)]
        for threat, limits in settings.threats.items():
            points = f"{100 * gains[threat]:+.1f} points"
            summary[f"Gain in robust accuracy at {limits}"] = flagged(points, against_gain, threat)
        cost = metrics["original"]["benign"]["value"] - metrics["optimized"]["benign"]["value"]
        if cost > 0:
            summary["Benign accuracy that the design loses"] = f"{100 * cost:.1f} points"
        if self.real is not None:
            # Real signs follow the original standard, so only its model is scored on them.
            predictions = predict(self.model("original"), self.real.pixels)
            metrics["original"]["gtsrb_benign"] = real = rate(predictions == self.real.labels)
            summary["Accuracy on real GTSRB photos, original"] = format_rate(real)
            columns = (map(str, self.real.files), np.asarray(self.real.labels), predictions)
            records["gtsrb"] = Table(
                ["file", "label", "prediction"], list(zip(*columns, strict=True))
            )
        if s.drive.drive.drive_start:
            driven = {arm: self._drive(arm, standard) for arm, standard in standards.items()}
            for arm, result in driven.items():
                metrics[arm]["drive_past"] = found = drive_report.metrics(result)
                summary[f"mAST of stickers in the drive-past, {arm}"] = f"{found['mast']:.2f}"
            if (
                metrics["optimized"]["drive_past"]["mast"]
                > metrics["original"]["drive_past"]["mast"]
            ):
                summary["In the drive-past"] = "the design made things worse: stickers succeed more"
            sections["A drive-past"] = drive_report.blocks(driven, self.standard.class_names)
        losses = {arm: self.history(arm)["losses"] for arm in ARMS}
        sections["Training"] = [Figure("loss", "The defence's loss.", plots.loss_curves(losses))]
        title = f"Colours for the standard {self.standard.name}"
        warnings = [*warnings_of(caveats), *(setback.explanation for setback in worse)]
        accuracy = metrics["optimized"]["robust"]["value"]
        failure = gate_failure(
            s.assessment.min_robust_accuracy, accuracy, [*caveats["the optimized standard"], *worse]
        )
        return Findings(title, metrics, summary, sections, records, arrays, warnings, failure)

    def _drive(self, arm: str, standard: Standard) -> DriveResult:
        key = key_for(self.settings.seed, ATTACKING)
        return drive_past_attack(
            key, self.model(arm), standard, self.scenes, **self.settings.drive.values()
        )


def _gains(metrics: dict[str, Any]) -> dict[str, float]:
    """By threat, the optimised standard's robust accuracy minus the original's."""
    original, optimized = (metrics[arm]["by_threat"] for arm in ARMS)
    return {
        threat: optimized[threat]["robust"]["value"] - original[threat]["robust"]["value"]
        for threat in original
    }
