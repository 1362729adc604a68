"""Reading the user study's answers, and comparing its conditions (design paper, Figure 11)."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core import plots
from patch3d.core.classifier import digest, plain_name
from patch3d.core.errors import InputError
from patch3d.core.experiment import Experiment
from patch3d.core.report import Figure, Findings, Table
from patch3d.core.runs import Run
from patch3d.core.settings import Settings, hint, setting
from patch3d.core.tables import Row, read_table


@dataclasses.dataclass(frozen=True)
class AnswersSettings(Settings):
    answers: str | None = setting(
        None, "A CSV of answers, or a folder of them.", evaluation=True, path=True
    )
    baseline: str = setting(
        "original", "The condition to compare the others with.", evaluation=True
    )


@dataclasses.dataclass
class Participant:
    condition: str
    questions: int
    correct: dict[int, bool]

    @property
    def accuracy(self) -> float:
        return sum(self.correct.values()) / self.questions


def _cell(row: Row, column: str) -> str:
    """Without the apostrophe that kept a spreadsheet from taking it for a formula."""
    return plain_name(row.text(column).removeprefix("'"))


def read_answers(source: Path) -> dict[str, Participant]:
    """A file that was sent twice counts once; answers that contradict each other are an error."""
    files = [
        f for f in sorted(source.rglob("*")) if f.suffix.lower() == ".csv" and f.name[0] not in ".~"
    ]
    people: dict[str, Participant] = {}
    tables = files if source.is_dir() else [source]
    rows = [row for file in tables for row in read_table(file, "participant")]
    classes = {_cell(row, "truth") for row in rows}
    for row in rows:
        name, condition = _cell(row, "participant"), _cell(row, "condition")
        truth, answer = _cell(row, "truth"), _cell(row, "answer")
        if answer not in classes:
            raise InputError(f"{row.where}: the answer {answer!r} is none of the signs asked about")
        person = people.setdefault(name, Participant(condition, row.integer("questions"), {}))
        if not 1 <= (question := row.integer("question")) <= person.questions:
            raise InputError(f"{row.where}: question is {question}; give 1 to {person.questions}")
        if (person.condition, person.correct.setdefault(question, truth == answer)) != (
            condition,
            truth == answer,
        ):
            raise InputError(f"{row.where}: contradicts an earlier line of {name!r}")
    for name, person in people.items():
        if len(person.correct) != person.questions:
            raise InputError(
                f"{name!r} has {len(person.correct)} of {person.questions} answers; "
                "restore the others, or remove these"
            )
    if not people:
        raise InputError(
            f"{source} holds no answers; give the CSV files that the questionnaire saves"
        )
    return people


def outlier_limit(accuracies: np.ndarray) -> float:
    """Tukey's lower fence, over all conditions together."""
    first, third = np.quantile(accuracies, [0.25, 0.75])
    return float(first - 1.5 * (third - first))


def welch(sample: np.ndarray, baseline: np.ndarray) -> dict[str, float] | None:
    """The two-sided test, or None where too few or only equal scores leave it undefined."""
    from scipy import stats  # Slow to import.

    if min(len(sample), len(baseline)) < 2 or np.ptp(sample) + np.ptp(baseline) == 0:
        return None
    moments = (value for s in (sample, baseline) for value in (s.mean(), s.std(ddof=1), len(s)))
    t, p = stats.ttest_ind_from_stats(*moments, equal_var=False)
    return {"difference": float(sample.mean() - baseline.mean()), "t": float(t), "p": float(p)}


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
        found = sorted({person.condition for person in self.people.values()})
        if self.baseline not in found:
            raise InputError(
                f"nobody had the --baseline {self.baseline!r}; {hint(self.baseline, found)}"
            )
        self.conditions = list(dict.fromkeys([self.baseline, *found]))
        self.inputs = {"answers_sha256": digest(np.array(repr(sorted(self.people.items()))))}

    def evaluate(self, folder: Path) -> Findings:
        accuracies = np.array([person.accuracy for person in self.people.values()])
        conditions = np.array([person.condition for person in self.people.values()])
        limit = outlier_limit(accuracies)
        kept = accuracies >= limit - 1e-9
        scores = {name: accuracies[kept & (conditions == name)] for name in self.conditions}
        metrics: dict[str, Any] = {}
        summary = {
            "Participants": f"{kept.sum()} of {len(kept)}; the rest scored below {limit:.1%}"
        }
        for name, own in scores.items():
            test = None if name == self.baseline else welch(own, scores[self.baseline])
            metrics[name] = {
                "participants": len(own),
                "mean": float(own.mean()) if len(own) else None,
                "test": test,
            }
            summary[f"Condition {name}"] = (
                f"{own.mean():.1%} correct, by {len(own)}" if len(own) else "nobody is left"
            )
            if test:
                summary[f"Condition {name}"] += (
                    f"; {100 * test['difference']:+.1f} points, "
                    f"t = {test['t']:.2f}, p = {test['p']:.3g}"
                )
        rows = zip(self.people, conditions.tolist(), accuracies, kept.astype(int), strict=True)
        return Findings(
            title="How well people read the signs",
            metrics={"conditions": metrics, "outlier_limit": limit, "excluded": int((~kept).sum())},
            summary=summary,
            sections={
                "Figure 11": [
                    Figure(
                        "figure11",
                        "Each participant's accuracy, and the means.",
                        plots.strips(scores, "correct answers"),
                    ),
                    "Participants more than 1.5 interquartile ranges below the first quartile of "
                    f"all are left out. Each condition is compared with {self.baseline} by a "
                    "two-sided Welch t-test, uncorrected for their number. The paper found means "
                    "of 94% (original), 90% (digital; p < 0.01) and 93% (physical; p = 0.11).",
                ]
            },
            records={"participants": Table(["participant", "condition", "accuracy", "kept"], rows)},
        )
