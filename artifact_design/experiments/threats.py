"""A standard and model for each attacker, and one for both, each under both attackers."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

from artifact_design.attacks.registry import is_digital
from artifact_design.defenses.training import JointDefense
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports import assessment_report, standards_report
from artifact_design.experiments.reports.headline import flagged, gate_failure, warnings_of
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.model_store import SearchExperiment, SearchSettings
from artifact_design.search.color_config import LAST_WEIGHTS, ColorConfig
from artifact_design.signs.standard_file import load_standard
from artifact_design.training.config import TrainConfig
from patch3d.core.errors import InputError
from patch3d.core.statistics import Rate, format_rate
from patch3d.reporting.report import Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class ThreatsSettings(SearchSettings):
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
    def attacks(self) -> dict[str, str]:
        config = self.assessment.attack
        digital = {n: is_digital(n) for n in config.attacks}
        return {
            "digital": ",".join(name for name in digital if digital[name]),
            "physical": ",".join(name for name in digital if not digital[name]),
        }


class ThreatsExperiment(SearchExperiment):
    name = "threats"
    defaults = ThreatsSettings()
    settings: ThreatsSettings

    def __init__(self, settings: ThreatsSettings, run: Run) -> None:
        super().__init__(settings, run)
        parts: dict[str, dict[str, Any]] = {
            "digital": {"mask": None, "palette": None},
            "physical": {},
        }
        self.assessments = {
            threat: self.assessment(
                settings.assessment.updated({"attacks": attacks, **parts[threat]})
            )
            for threat, attacks in settings.attacks.items()
        }
        joint: Any = self.config.training.defense
        self.arms = {
            # The given rate is for DOA's Adam, and would not suit PGD's SGD.
            "digital": self.config.updated({"defense": joint.digital, "learning_rate": None}),
            "physical": self.config.updated({"defense": joint.physical}),
            "joint": self.config,
        }

    def training_work(self) -> list[Work]:
        works = [self.models_work(f"Training, {n}", c.training, 1) for n, c in self.arms.items()]
        return [*works, self.colors_work(self.config, 4)]

    def evaluation_work(self) -> list[Work]:
        images, classifier = 3 * self.settings.test_images, self.untrained(self.config.training)
        return [
            assess.work(images, classifier)._replace(name=f"{threat.capitalize()} attacks, at most")
            for threat, assess in self.assessments.items()
        ]

    def train(self) -> None:
        self.save_standard("original", self.standard)
        given = (self.settings.seed, self.standard)
        self.run.jobs.share(
            {
                a: partial(self.search_colors, a, *given, c, self.classes)
                for a, c in self.arms.items()
            }
        )

    def evaluate(self, folder: Path) -> Findings:
        s = self.settings
        metrics: dict[str, dict[str, Rate]] = {}
        records: dict[str, Table] = {}
        summary: dict[str, str] = {}
        caveats: dict[str, list[Caveat]] = {}
        for arm in self.arms:
            own = {
                threat: self.attack(assess, arm, s.seed, s.test_images)
                for threat, assess in self.assessments.items()
            }
            digital, physical = (assessed.result.robust for assessed in own.values())
            outcomes = {"benign": own["digital"].benign, "digital": digital, "physical": physical}
            outcomes["robust"] = digital & physical
            metrics[arm] = {name: own["digital"].rate(each) for name, each in outcomes.items()}
            for threat, assessed in own.items():
                records[f"{arm}/{threat}_images"] = assessment_report.records(assessed)
                lines = assessment_report.summary(assessed, self.assessments[threat].settings)
                summary |= {f"{name}, designed for {arm}": text for name, text in lines.items()}
            both = [caveat for assessed in own.values() for caveat in assessed.caveats]
            caveats[f"the {arm} model"] = both
            worst = format_rate(metrics[arm]["robust"])
            summary[f"Worst case, designed for {arm}"] = flagged(worst, both)
        standards = {arm: load_standard(self.run.folder / arm) for arm in ["original", *self.arms]}
        rows = [[arm, *map(format_rate, found.values())] for arm, found in metrics.items()]
        return Findings(
            title=f"{self.standard.name} against {s.assessment.attacker}",
            metrics=metrics,
            summary=summary,
            sections={
                "What the model received": assessment_report.inputs(own["digital"]),
                "Accuracy under each attacker, and under the worse": [
                    "An image counts in the worst case only if it withstands both attackers, each "
                    f"acting alone. {standards_report.INTERVALS}",
                    Table(["Designed for", "Benign", *s.attacks.values(), "Worst case"], rows),
                ],
                "The signs": standards_report.signs("signs", standards),
            },
            records=records,
            warnings=warnings_of(caveats),
            failure=gate_failure(
                s.assessment.min_robust_accuracy,
                metrics["joint"]["robust"]["value"],
                [caveat for each in caveats.values() for caveat in each],
            ),
        )
