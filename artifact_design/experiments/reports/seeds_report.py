"""One design's figures over its seeds: as metrics, as a headline, and as a row of a table."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from artifact_design.evaluation.caveats import Caveat
from artifact_design.experiments.reports.headline import flagged, setbacks
from artifact_design.experiments.shared.seeds import Scored, best_seed
from patch3d.core.statistics import Rate, rate

COLUMNS = ("Benign", "Robust", "95% interval", "Gain", "Certified", "Best seed")

Scores = dict[str, Any]
"""A design's entry in `results.json`, as `scores` gives it."""


class Spread(TypedDict):
    """A figure over seeds. With one seed there is no standard deviation, and `sd` is None."""

    mean: float
    sd: float | None
    by_seed: list[float]


def spread(by_seed: Sequence[float]) -> Spread:
    """Returns the mean and the sample standard deviation of one figure for each seed."""
    return Spread(
        mean=float(np.mean(by_seed)),
        sd=float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None,
        by_seed=[float(value) for value in by_seed],
    )


def pooled_rate(runs: Sequence[Scored], outcome: str) -> Rate:
    """Returns the rate of `benign`, `robust` or `certified` images, over all the seeds."""
    outcomes = np.stack([getattr(run, outcome) for run in runs], axis=1)
    return rate(outcomes, runs[0].scenes[: len(outcomes)])


def scores(runs: Sequence[Scored], baseline: Sequence[Scored] | None) -> Scores:
    """Returns a design's figures over its seeds.

    Args:
        runs: The design's models.
        baseline: Models of the original standard with the same seeds, over which the design's
            gain is given. There is no gain if they are missing, or are `runs` themselves.
    """
    figures: Scores = {}
    for outcome in ("benign", "robust", "certified"):
        if getattr(runs[0], outcome) is not None:
            figures[outcome] = {
                **spread([getattr(run, outcome).mean() for run in runs]),
                "pooled": pooled_rate(runs, outcome),
                "best": pooled_rate([best_seed(runs)], outcome),
            }
    by_threat = {
        threat: {"robust": spread([run.by_threat[threat].mean() for run in runs])}
        for threat in runs[0].by_threat
    }
    if baseline and baseline is not runs:
        pairs = list(zip(runs, baseline, strict=True))
        figures["gain"] = spread([new.robust.mean() - old.robust.mean() for new, old in pairs])
        for threat in by_threat:
            by_threat[threat]["gain"] = spread(
                [new.by_threat[threat].mean() - old.by_threat[threat].mean() for new, old in pairs]
            )
    return figures | {"by_threat": by_threat, "best_folder": best_seed(runs).folder}


def design_setbacks(name: str, figures: Scores, threats: Mapping[str, str]) -> list[Caveat]:
    """Returns a caveat for each threat under which a design is less robust than its baseline."""
    if "gain" not in figures:
        return []
    gains = {threat: attacked["gain"]["mean"] for threat, attacked in figures["by_threat"].items()}
    return setbacks(f"The design {name!r}", gains, threats)


def headline(
    name: str, runs: Sequence[Scored], figures: Scores, threats: Mapping[str, str]
) -> dict[str, str]:
    """Returns the summary's lines on one design.

    Args:
        name: The design's name in the report.
        runs: Its models.
        figures: Their `scores`.
        threats: Each threat's limits in words. Each gets a line.
    """
    caveats = [caveat for run in runs for caveat in run.caveats]
    caveats += design_setbacks(name, figures, threats)
    lines = {}
    for threat, limits in threats.items():
        attacked = figures["by_threat"][threat]
        text = f"benign {_percent(figures['benign'])}%, robust {_percent(attacked['robust'])}%"
        if "gain" in attacked:
            text += f", gain {_percent(attacked['gain'], sign='+')} points"
        label = name if len(threats) == 1 else f"{name}, at {limits}"
        lines[label] = flagged(text, caveats, threat)
    if collapsed := [run.collapsed for run in runs if run.collapsed]:
        lines[f"{name}: classes that collapse under attack"] = (
            f"{collapsed[0]}; some do with {len(collapsed)} of {len(runs)} seed(s)"
        )
    return lines


def percentages(figures: Scores) -> list[str]:
    """Returns a design's entries under `COLUMNS`."""
    pooled = figures["robust"]["pooled"]
    best_benign = figures["benign"]["best"]["value"]
    best_robust = figures["robust"]["best"]["value"]
    return [
        _percent(figures["benign"]),
        _percent(figures["robust"]),
        f"{100 * pooled['low']:.0f} to {100 * pooled['high']:.0f}",
        _percent(figures.get("gain"), sign="+"),
        _percent(figures.get("certified")),
        f"{100 * best_benign:.1f} / {100 * best_robust:.1f}",
    ]


def _percent(figure: Spread | None, sign: str = "") -> str:
    if figure is None:
        return ""
    mean = f"{100 * figure['mean']:{sign}.1f}"
    return mean if figure["sd"] is None else f"{mean} ± {100 * figure['sd']:.1f}"
