"""Train the original and a colour-optimised standard on equal budgets, and compare them."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Self

from artifact_design.drive_past import DriveConfig, DriveResult, drive_past_attack
from artifact_design.experiments.reports import signs_report
from artifact_design.experiments.reports.signs_report import OPTIMIZED, Arm, RealPhotos
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.held_out import HeldOutAttacks, attacked_images_setting
from artifact_design.experiments.shared.keys import ATTACKING, key_for
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.experiments.shared.workload import Workload
from artifact_design.search.color_config import ColorConfig
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.gtsrb import load_gtsrb
from patch3d.core.settings import Settings, option
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run
from patch3d.victims.victim import predict


@dataclasses.dataclass(frozen=True)
class SignsSettings(Settings):
    """The colour search and its evaluation. Real photos and a drive-past are optional tests."""

    seed: int = seed_setting()
    test_images: int = attacked_images_setting()
    gtsrb: str | None = option(None, "GTSRB's folder, to score real photographs too.", path=True)
    source: StandardSettings = StandardSettings()
    assessment: AssessmentSettings = AssessmentSettings()
    search: ColorConfig = ColorConfig()
    drive_past: DriveConfig = DriveConfig()

    def unused(self) -> dict[str, str]:
        return self.search.training.unused_without_validation()


class SignsExperiment(Experiment):
    """Trains one model on the original standard and one during a colour search, and attacks both.

    Attributes:
        photos: GTSRB's test photos of the standard's classes, if `--gtsrb` is given.
    """

    name = "signs"
    defaults = SignsSettings()

    def __init__(self, settings: SignsSettings, run: Run, source: StandardInputs) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.plan = ColorPlan.create(source, settings.search)
        self.models = ModelStore(run, source.scenes)
        self.workload = Workload(self.plan.standard, source.scenes)
        self.attacks = HeldOutAttacks(
            settings.assessment, settings.test_images, source, self.models
        )
        self.photos = load_gtsrb(settings.gtsrb, self.plan.standard) if settings.gtsrb else None
        self.inputs = source.digests | self.attacks.inputs

    @classmethod
    def for_training(cls, settings: SignsSettings, run: Run) -> Self:
        experiment = cls(settings, run, StandardInputs.named_by(settings.source))
        experiment.plan.check_limits()
        return experiment

    @classmethod
    def for_evaluation(cls, settings: SignsSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run))

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        return [
            self.workload.training("Training", self.plan.config.training, models=2),
            self.workload.color_updates(self.plan.config, searches=1),
        ]

    def evaluation_work(self) -> list[Work]:
        classifier = self.workload.untrained(self.plan.config.training)
        return [self.attacks.work(models=2, classifier=classifier)]

    def train(self) -> None:
        seed = self.settings.seed
        training = self.plan.config.training
        self.run.jobs.share(
            {
                ORIGINAL: partial(self.models.train, ORIGINAL, seed, self.plan.standard, training),
                OPTIMIZED: partial(self.models.search_colors, OPTIMIZED, seed, self.plan),
            }
        )

    def evaluate(self, folder: Path) -> Findings:
        arms = {name: self._evaluate_arm(name) for name in (ORIGINAL, OPTIMIZED)}
        self.inputs |= self.attacks.inputs
        real = None
        if self.photos is not None:
            # Real signs follow the original standard, so only its model is scored on them.
            predictions = predict(self.models.classifier(ORIGINAL), self.photos.pixels)
            real = RealPhotos(self.photos, predictions)
        title = f"Colours for the standard {self.plan.standard.name}"
        return signs_report.findings(title, arms, real, self.attacks.assessment)

    def _evaluate_arm(self, name: str) -> Arm:
        standard = self.models.standard(name)
        return Arm(
            standard=standard,
            losses=self.models.history(name)["losses"],
            assessed=self.attacks.assess(name, self.settings.seed),
            drive_past=self._drive_past(name, standard),
        )

    def _drive_past(self, name: str, standard: Standard) -> DriveResult | None:
        config = self.settings.drive_past
        if not config.enabled:
            return None
        key = key_for(self.settings.seed, ATTACKING)
        classifier = self.models.classifier(name)
        return drive_past_attack(key, classifier, standard, self.source.scenes, config=config)
