"""A standard and model for each attacker, and one for both, each under both attackers."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self

from artifact_design.attacks.registry import is_digital
from artifact_design.defenses.training import JointDefense
from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports import assessment_report, standards_report
from artifact_design.experiments.reports.headline import flagged, gate_failure, warnings_of
from artifact_design.experiments.shared.assessment import Assessed, AssessmentSettings
from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.held_out import HeldOutAttacks, attacked_images_setting
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.experiments.shared.workload import Workload
from artifact_design.search.color_config import LAST_WEIGHTS, ColorConfig
from artifact_design.training.config import TrainConfig
from patch3d.core.errors import InputError
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings
from patch3d.core.statistics import Rate, format_rate
from patch3d.reporting.report import Block, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class ThreatsSettings(Settings):
    """The digital attacker changes every pixel a little, and the physical one places stickers."""

    seed: int = seed_setting()
    test_images: int = attacked_images_setting()
    source: StandardSettings = StandardSettings()
    assessment: AssessmentSettings = AssessmentSettings(
        AttackConfig(attacks=("autoattack", "rp2_4"))
    )
    search: ColorConfig = ColorConfig(training=TrainConfig(defense=JointDefense()))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.search.training.defense, JointDefense):
            raise InputError("this experiment compares the defence joint with its parts; keep it")
        if not all(self.attacks.values()) or self.assessment.budgets or self.assessment.properties:
            raise InputError(
                "give digital and sticker attacks, as in autoattack,rp2_4, "
                "and neither budgets nor properties"
            )

    def unused(self) -> dict[str, str]:
        return dict.fromkeys(["validations", "validation_steps"], LAST_WEIGHTS)

    @property
    def attacks(self) -> dict[str, Names]:
        """The attacks and ensembles of each attacker, `digital` and `physical`."""
        given = tuple(dict.fromkeys(self.assessment.attack.attacks))
        digital = tuple(name for name in given if is_digital(name))
        physical = tuple(name for name in given if name not in digital)
        return {"digital": digital, "physical": physical}

    def assessments(self) -> dict[str, AssessmentSettings]:
        """Returns each attacker's own evaluation, so that each has its own record of images."""
        only_digital = {"attacks": self.attacks["digital"], "mask": None, "palette": None}
        return {
            "digital": self.assessment.updated(only_digital),
            "physical": self.assessment.updated({"attacks": self.attacks["physical"]}),
        }


class ThreatsExperiment(Experiment):
    """Runs a colour search against each attacker and one against both, and attacks all three.

    Attributes:
        plans: The three searches, by the name of their model.
        attackers: The two evaluations that each model gets.
    """

    name = "threats"
    defaults = ThreatsSettings()

    def __init__(self, settings: ThreatsSettings, run: Run, source: StandardInputs) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        joint = ColorPlan.create(source, settings.search)
        self.standard = joint.standard
        self.plans = _with_its_parts(joint)
        self.models = ModelStore(run, source.scenes)
        self.workload = Workload(self.standard, source.scenes)
        self.attackers = {
            attacker: HeldOutAttacks(assessment, settings.test_images, source, self.models)
            for attacker, assessment in settings.assessments().items()
        }
        self.inputs = source.digests | self.attackers["physical"].inputs  # It holds any mask.

    @classmethod
    def for_training(cls, settings: ThreatsSettings, run: Run) -> Self:
        experiment = cls(settings, run, StandardInputs.named_by(settings.source))
        experiment.plans["joint"].check_limits()
        return experiment

    @classmethod
    def for_evaluation(cls, settings: ThreatsSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run))

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        works = [
            self.workload.training(f"Training, {name}", plan.config.training, models=1)
            for name, plan in self.plans.items()
        ]
        # The joint search runs both attacks in each update, so it counts twice.
        searches = len(self.plans) + 1
        return [*works, self.workload.color_updates(self.plans["joint"].config, searches)]

    def evaluation_work(self) -> list[Work]:
        classifier = self.workload.untrained(self.plans["joint"].config.training)
        works = []
        for attacker, attacks in self.attackers.items():
            work = attacks.work(len(self.plans), classifier)
            works.append(work._replace(name=f"{attacker.capitalize()} attacks, at most"))
        return works

    def train(self) -> None:
        self.models.save_standard(ORIGINAL, self.standard)
        jobs = {
            name: partial(self.models.search_colors, name, self.settings.seed, plan)
            for name, plan in self.plans.items()
        }
        self.run.jobs.share(jobs)

    def evaluate(self, folder: Path) -> Findings:
        metrics = {}
        records = {}
        caveats = {}
        summary: dict[str, str] = {}
        for name in self.plans:
            by_attacker = {}
            for attacker, attacks in self.attackers.items():
                assessed = attacks.assess(name, self.settings.seed)
                self.inputs |= attacks.inputs
                by_attacker[attacker] = assessed
                records[f"{name}/{attacker}_images"] = assessment_report.records(assessed)
                lines = assessment_report.summary(assessed, attacks.assessment.settings)
                summary |= {f"{label}, designed for {name}": text for label, text in lines.items()}
            metrics[name] = _rates(by_attacker["digital"], by_attacker["physical"])
            of_both = [*by_attacker["digital"].caveats, *by_attacker["physical"].caveats]
            caveats[f"the {name} model"] = of_both
            worst_case = format_rate(metrics[name]["robust"])
            summary[f"Worst case, designed for {name}"] = flagged(worst_case, of_both)

        standards = {name: self.models.standard(name) for name in [ORIGINAL, *self.plans]}
        all_caveats = [caveat for of_model in caveats.values() for caveat in of_model]
        least = self.settings.assessment.min_robust_accuracy
        return Findings(
            title=f"{self.standard.name} against {self.settings.assessment.attacker}",
            metrics=metrics,
            summary=summary,
            sections={
                "What the model received": assessment_report.inputs(by_attacker["digital"]),
                "Accuracy under each attacker, and under the worse": self._table(metrics),
                "The signs": standards_report.signs("signs", standards),
            },
            records=records,
            warnings=warnings_of(caveats),
            failure=gate_failure(least, metrics["joint"]["robust"]["value"], all_caveats),
        )

    def _table(self, metrics: Mapping[str, Mapping[str, Rate]]) -> list[Block]:
        attacks = [",".join(names) for names in self.settings.attacks.values()]
        rows = [[name, *map(format_rate, rates.values())] for name, rates in metrics.items()]
        return [
            "An image counts in the worst case only if it withstands both attackers, each "
            f"acting alone. {standards_report.INTERVALS}",
            Table(["Designed for", "Benign", *attacks, "Worst case"], rows),
        ]


def _with_its_parts(joint: ColorPlan) -> dict[str, ColorPlan]:
    """The search with the joint defence, and a search with each of that defence's two parts."""
    defense = joint.config.training.defense
    assert isinstance(defense, JointDefense)  # The settings allow no other.
    return {
        # The given learning rate is for DOA's Adam, and would not suit PGD's SGD.
        "digital": joint.updated(defense=defense.digital, learning_rate=None),
        "physical": joint.updated(defense=defense.physical),
        "joint": joint,
    }


def _rates(digital: Assessed, physical: Assessed) -> dict[str, Rate]:
    """One model's accuracy with no attacker, with each, and with the worse for each image."""
    return {
        "benign": digital.rate(digital.benign),
        "digital": digital.rate(digital.result.robust),
        "physical": physical.rate(physical.result.robust),
        "robust": digital.rate(digital.result.robust & physical.result.robust),
    }
