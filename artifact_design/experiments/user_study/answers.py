"""Comparing the conditions of the user study (design paper, Figure 11)."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.experiments.user_study.answer_files import read_answers
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.names import hint, plain_name
from patch3d.core.settings import Settings, setting
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run

_SIGNIFICANCE = 0.05
_ROUNDING = 1e-9

Scores = dict[str, np.ndarray]  # The participants' accuracies in each condition.
Comparison = dict[str, dict[str, Any]]  # Each condition's `participants`, `mean` and `test`.


@dataclasses.dataclass(frozen=True)
class AnswersSettings(Settings):
    answers: str | None = setting(
        None, "A CSV of answers, or a folder of them.", evaluation=True, path=True
    )
    baseline: str = setting(
        "original", "The condition to compare the others with.", evaluation=True
    )


def outlier_limit(accuracies: np.ndarray, questions: int) -> float:
    """Returns Tukey's lower fence over all conditions together, or 0 if there can be none.

    Accuracies come in steps of one question. If the quartiles are less than a step apart,
    their distance says nothing of the spread, and a fence would drop anyone who slipped once.
    """
    first, third = np.quantile(accuracies, [0.25, 0.75])
    if third - first < 1 / questions - _ROUNDING:
        return 0.0
    return float(first - 1.5 * (third - first))


def welch(sample: np.ndarray, baseline: np.ndarray) -> dict[str, float] | None:
    """The two-sided test, or None where too few or only equal scores leave it undefined."""
    from scipy import stats  # Slow to import.

    if min(len(sample), len(baseline)) < 2 or np.ptp(sample) + np.ptp(baseline) == 0:
        return None
    t, p = stats.ttest_ind_from_stats(
        mean1=sample.mean(),
        std1=sample.std(ddof=1),
        nobs1=len(sample),
        mean2=baseline.mean(),
        std2=baseline.std(ddof=1),
        nobs2=len(baseline),
        equal_var=False,
    )
    return {"difference": float(sample.mean() - baseline.mean()), "t": float(t), "p": float(p)}


def _compare(scores: Scores, baseline: str) -> Comparison:
    return {
        name: {
            "participants": len(accuracies),
            "mean": float(accuracies.mean()) if len(accuracies) else None,
            "test": None if name == baseline else welch(accuracies, scores[baseline]),
        }
        for name, accuracies in scores.items()
    }


def _describe(condition: dict[str, Any]) -> str:
    if not condition["participants"]:
        return "nobody is left"
    text = f"{condition['mean']:.1%} correct, by {condition['participants']}"
    if test := condition["test"]:
        text += f"; {100 * test['difference']:+.1f} points, "
        text += f"t = {test['t']:.2f}, p = {test['p']:.3g}"
    return text


def _is_significant(condition: dict[str, Any]) -> bool:
    return condition["test"] is not None and condition["test"]["p"] < _SIGNIFICANCE


def _summary(everyone: Comparison, remaining: Comparison, limit: float) -> dict[str, str]:
    total = sum(condition["participants"] for condition in everyone.values())
    excluded = total - sum(condition["participants"] for condition in remaining.values())
    if excluded:
        summary = {"Participants": f"{total}; {excluded} scored below {limit:.1%}, as outliers"}
    else:
        summary = {"Participants": f"{total}; nobody is excluded"}
    for name in everyone:
        summary[f"Condition {name}"] = _describe(everyone[name])
        if excluded:
            summary[f"Condition {name}, without outliers"] = _describe(remaining[name])
    return summary


class AnswersExperiment(Experiment):
    name = "answers"
    defaults = AnswersSettings()
    trains = False

    def __init__(self, settings: AnswersSettings, run: Run) -> None:
        if settings.answers is None:
            raise InputError("--answers is missing; give the folder of the participants' CSV files")
        if run.folder.is_relative_to(Path(settings.answers).resolve()):
            raise InputError("--workdir lies inside --answers; move it")
        self.people = read_answers(Path(settings.answers))
        self.baseline = plain_name(settings.baseline)
        answered = sorted({person.condition for person in self.people.values()})
        if self.baseline not in answered:
            raise InputError(
                f"nobody had the --baseline {self.baseline!r}; {hint(self.baseline, answered)}"
            )
        self.conditions = list(dict.fromkeys([self.baseline, *answered]))
        self.inputs = {"answers_sha256": digest(np.array(repr(sorted(self.people.items()))))}

    def evaluate(self, folder: Path) -> Findings:
        anyone = next(iter(self.people.values()))  # All had the same study and questions.
        accuracies = np.array([person.accuracy for person in self.people.values()])
        conditions = np.array([person.condition for person in self.people.values()])
        limit = outlier_limit(accuracies, anyone.questions)
        kept = accuracies >= limit - _ROUNDING
        all_scores = {name: accuracies[conditions == name] for name in self.conditions}
        kept_scores = {name: accuracies[kept & (conditions == name)] for name in self.conditions}
        everyone = _compare(all_scores, self.baseline)
        remaining = _compare(kept_scores, self.baseline)
        rows = zip(self.people, conditions.tolist(), accuracies, kept.astype(int), strict=True)
        return Findings(
            title="How well people read the signs",
            metrics={
                "study": anyone.study,
                "everyone": everyone,
                "conditions": remaining,
                "outlier_limit": limit,
                "excluded": int((~kept).sum()),
            },
            summary=_summary(everyone, remaining, limit),
            sections={"Figure 11": self._figures(all_scores, kept_scores, not kept.all())},
            records={"participants": Table(["participant", "condition", "accuracy", "kept"], rows)},
            warnings=self._warnings(everyone, remaining, anyone.study),
        )

    def _figures(self, all_scores: Scores, kept_scores: Scores, any_excluded: bool) -> list[Block]:
        def figure(name: str, whose: str, scores: Scores) -> Figure:
            caption = f"The accuracy of {whose}, and the means."
            return Figure(name, caption, plots.strips(scores, "correct answers"))

        if any_excluded:
            figures = [
                figure("figure11_everyone", "every participant", all_scores),
                figure("figure11", "each participant who is no outlier", kept_scores),
            ]
        else:
            figures = [figure("figure11", "every participant", all_scores)]
        return [
            *figures,
            "An outlier is more than 1.5 interquartile ranges below the first quartile of all "
            "participants. If the quartiles are less than one question apart, nobody counts as "
            f"one. Each condition is compared with {self.baseline} by a two-sided Welch t-test, "
            "uncorrected for their number. The test needs two people in each condition, and "
            "scores that vary in at least one. The paper found means of 94% (original), 90% "
            "(digital; p < 0.01) and 93% (physical; p = 0.11).",
        ]

    def _warnings(
        self, everyone: Comparison, remaining: Comparison, study: str | None
    ) -> list[str]:
        warnings = [
            f"Whether {name} differs from {self.baseline} at p < {_SIGNIFICANCE} depends on "
            "leaving out the outliers; report both figures."
            for name in self.conditions
            if _is_significant(everyone[name]) != _is_significant(remaining[name])
        ]
        if study is None:
            warnings.append(
                "The files carry no study's digest; check that they all come from one page."
            )
        return warnings
