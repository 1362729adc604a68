"""What legibility costs: robustness against the least contrast that the search must keep."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self

from artifact_design.experiments.reports import seeds_report, standards_report
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.reports.seeds_report import Scores
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.held_out import HeldOutAttacks, attacked_images_setting
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.seeds import assess_over_seeds, best_seed, seeds_setting
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.experiments.shared.workload import Workload
from artifact_design.search.color_config import ColorConfig
from patch3d.core.setting_values import Numbers
from patch3d.core.settings import Settings, setting
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class LegibilitySettings(Settings):
    """A floor is the least contrast that a search must keep between a colour and its ground."""

    seed: int = seed_setting()
    seeds: int = seeds_setting()
    test_images: int = attacked_images_setting()
    floors: Numbers = setting((1, 2, 3, 4.5, 7), "The values of min_contrast to compare.", 1, 21)
    source: StandardSettings = StandardSettings()
    assessment: AssessmentSettings = AssessmentSettings()
    search: ColorConfig = ColorConfig()

    def unused(self) -> dict[str, str]:
        return {
            "budgets": "this experiment draws no curve",
            "min_contrast": "this experiment takes its values from floors",
        }


class LegibilityExperiment(Experiment):
    """Trains the original standard, and searches for colours above each floor, with each seed.

    Attributes:
        floors: The floors in increasing order, by the name of their design.
        folders: The models of each design, the original first.
    """

    name = "legibility"
    defaults = LegibilitySettings()

    def __init__(self, settings: LegibilitySettings, run: Run, source: StandardInputs) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.plan = ColorPlan.create(source, settings.search)
        self.models = ModelStore(run, source.scenes, validates=True)
        self.workload = Workload(self.plan.standard, source.scenes)
        self.attacks = HeldOutAttacks(
            settings.assessment, settings.test_images, source, self.models
        )
        self.inputs = source.digests | self.attacks.inputs
        self.floors = {f"contrast {floor:g}": floor for floor in sorted(settings.floors)}
        self.folders = {
            design: [
                f"models/{design.replace(' ', '_')}_run{index}" for index in range(settings.seeds)
            ]
            for design in [ORIGINAL, *self.floors]
        }

    @classmethod
    def for_training(cls, settings: LegibilitySettings, run: Run) -> Self:
        experiment = cls(settings, run, StandardInputs.named_by(settings.source))
        experiment.plan.updated(min_contrast=max(settings.floors)).check_limits()
        return experiment

    @classmethod
    def for_evaluation(cls, settings: LegibilitySettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run))

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        config = self.plan.config
        seeds = self.settings.seeds
        return [
            self.workload.training("Training", config.training, models=seeds * len(self.folders)),
            self.workload.color_updates(config, searches=seeds * len(self.floors)),
        ]

    def evaluation_work(self) -> list[Work]:
        classifier = self.workload.untrained(self.plan.config.training)
        return [self.attacks.work(self.settings.seeds * len(self.folders), classifier)]

    def train(self) -> None:
        self.models.save_standard(ORIGINAL, self.plan.standard)
        jobs = {
            name: partial(self._train_model, design, name, seed)
            for design, names in self.folders.items()
            for seed, name in enumerate(names, start=self.settings.seed)
        }
        self.run.jobs.share(jobs)

    def _train_model(self, design: str, name: str, seed: int) -> None:
        if design == ORIGINAL:
            self.models.train(name, seed, self.plan.standard, self.plan.config.training)
        else:
            plan = self.plan.updated(min_contrast=self.floors[design])
            self.models.search_colors(name, seed, plan)

    def evaluate(self, folder: Path) -> Findings:
        assessment = self.settings.assessment
        results = assess_over_seeds(self.attacks, self.models, self.folders, self.settings.seed)
        self.inputs |= self.attacks.inputs

        scores = {}
        summary: dict[str, str] = {}
        standards = {}
        for design, runs in results.by_design.items():
            scores[design] = seeds_report.scores(runs, baseline=results.by_design[ORIGINAL])
            summary |= seeds_report.headline(design, runs, scores[design], assessment.threats)
            standards[design] = self.models.standard(best_seed(runs).folder)
        by_floor = [
            {"min_contrast": floor, **scores[design]} for design, floor in self.floors.items()
        ]

        gated = list(self.floors)[-1]  # `--min_robust_accuracy` judges the most legible design.
        setbacks = seeds_report.design_setbacks(gated, scores[gated], assessment.threats)
        accuracy = scores[gated]["robust"]["mean"]
        return Findings(
            title=f"The legibility of {self.plan.standard.name}, at {assessment.attacker}",
            metrics={"original": scores[ORIGINAL], "floors": by_floor},
            summary=summary,
            sections={
                "What the model received": results.first_images,
                "Robustness against contrast": self._comparison(scores),
                "The signs, each at its best seed": standards_report.signs("signs", standards),
            },
            records=results.records,
            warnings=[*results.warnings, *(setback.explanation for setback in setbacks)],
            failure=gate_failure(
                self.settings.assessment.min_robust_accuracy,
                accuracy,
                [*results.caveats, *setbacks],
            ),
        )

    def _comparison(self, scores: Mapping[str, Scores]) -> list[Block]:
        floors = list(self.floors.values())
        panels = []
        for outcome in ("benign", "robust"):
            optimized = [scores[design][outcome]["pooled"] for design in self.floors]
            original = [scores[ORIGINAL][outcome]["pooled"]] * len(floors)
            curves = {"optimised": (floors, optimized), "original": (floors, original)}
            panels.append(plots.Panel(curves, outcome))
        png = plots.rate_curves([panels], "least contrast allowed", "accuracy")
        rows = [[design, *seeds_report.percentages(scores[design])] for design in scores]
        return [
            f"Percentages, as the mean ± standard deviation over {self.settings.seeds} seed(s). "
            f"{standards_report.INTERVALS}",
            Table(["Design", *seeds_report.COLUMNS], rows),
            Figure("contrast", "Means over seeds, with 95% intervals over scenes.", png),
        ]
