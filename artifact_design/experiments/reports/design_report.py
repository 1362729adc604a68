"""The comparison of designs as metrics, and as the design paper's Table I and Figures 6 to 8."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports import seeds_report
from artifact_design.experiments.reports.seeds_report import Scores
from artifact_design.experiments.reports.standards_report import INTERVALS
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.cells import ARMS, Cell
from artifact_design.experiments.shared.seeds import Scored
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table

Runs = Mapping[Cell, Sequence[Scored]]
"""Each cell's models, in the order of their seeds."""


class _Published(NamedTuple):
    """What the design paper reports under one attack: its Table I and Section 6.6.

    Attributes:
        accuracies: By architecture and arm, the benign and the robust percentage with all
            classes changed.
    """

    accuracies: dict[tuple[str, str], tuple[float, float]]
    training_hours: float
    search_hours: float


class _Comparison(NamedTuple):
    """One of the paper's figures, which is drawn if the run has at least `least_arms` of them."""

    name: str
    heading: str
    arms: tuple[str, ...]
    least_arms: int


_PUBLISHED = {
    "autoattack": _Published(
        accuracies={
            ("resnet18", "original"): (87.84, 49.25),
            ("resnet18", "optimized"): (93.47, 74.43),
            ("mobilenet_v2", "original"): (77.29, 28.09),
            ("mobilenet_v2", "optimized"): (89.33, 60.58),
            ("vgg16_bn", "original"): (87.98, 48.55),
            ("vgg16_bn", "optimized"): (93.34, 73.88),
            ("resnet18", "dajat_original"): (89.80, 52.67),
            ("resnet18", "dajat_optimized"): (92.59, 69.26),
        },
        training_hours=1.25,
        search_hours=28.92,
    ),
    "rp2_4": _Published(
        accuracies={
            ("resnet18", "original"): (95.81, 67.53),
            ("resnet18", "optimized"): (97.11, 83.86),
            ("mobilenet_v2", "original"): (92.50, 45.28),
            ("mobilenet_v2", "optimized"): (95.58, 69.86),
        },
        training_hours=8.17,
        search_hours=22.83,
    ),
}
_COMPARISONS = (
    _Comparison(
        "figure6",
        "Figure 6: against the number of optimised classes",
        arms=("optimized", "static"),
        least_arms=1,
    ),
    _Comparison(
        "figure7", "Figure 7: training from scratch", arms=("optimized", "retrained"), least_arms=2
    ),
    _Comparison(
        "figure8",
        "Figure 8: simpler designs",
        arms=("optimized", "pictograms", "random_colors", "edge_colors"),
        least_arms=2,
    ),
)
_CELL_COLUMNS = ("Network", "Design", "Classes")


def cell_scores(runs: Runs) -> dict[Cell, Scores]:
    """Returns each cell's figures, with its gain if the run has the cell's baseline."""
    return {cell: seeds_report.scores(runs[cell], runs.get(cell.baseline)) for cell in runs}


def metrics(scores: Mapping[Cell, Scores]) -> list[dict[str, Any]]:
    """Returns the cells' entries in `results.json`."""
    return [dataclasses.asdict(cell) | figures for cell, figures in scores.items()]


def summary(
    runs: Runs, scores: Mapping[Cell, Scores], threats: Mapping[str, str]
) -> dict[str, str]:
    """Returns the headline of each arm, with the most classes changed."""
    lines: dict[str, str] = {}
    for cell in _whole_designs(runs):
        lines |= seeds_report.headline(cell.name, runs[cell], scores[cell], threats)
    return lines


def sections(
    runs: Runs, scores: Mapping[Cell, Scores], assessment: AssessmentSettings
) -> dict[str, list[Block]]:
    """Returns the report's tables and figures under their headings."""
    published = _published_for(assessment)
    blocks = {"Accuracy: Table I": _accuracies(runs, scores, published)}
    trained_arms = {cell.arm for cell in runs}
    for comparison in _COMPARISONS:
        arms = [arm for arm in comparison.arms if arm in trained_arms]
        if len(arms) >= comparison.least_arms:
            blocks[comparison.heading] = [_figure(comparison.name, runs, arms)]
    blocks["Run times"] = _run_times(runs, published)
    return blocks


def _published_for(assessment: AssessmentSettings) -> _Published | None:
    """The paper's figures, if the attacker is exactly the paper's.

    Another goal, budget or palette makes another task, whose figures cannot be compared.
    """
    attack = assessment.attack
    if assessment.palette or attack != AttackConfig(attacks=attack.attacks):
        return None
    return _PUBLISHED.get(",".join(attack.attacks))


def _whole_designs(runs: Runs) -> list[Cell]:
    """The cells that change no class, and those that change the most."""
    most = max(cell.count for cell in runs)
    return [cell for cell in runs if cell.count in (0, most)]


def _labels(cell: Cell) -> list[Any]:
    return [cell.architecture, ARMS[cell.arm], cell.count]


def _accuracies(
    runs: Runs, scores: Mapping[Cell, Scores], published: _Published | None
) -> list[Block]:
    comparable = _whole_designs(runs)
    rows = []
    for cell in runs:
        beside = _published_accuracy(cell, published) if published and cell in comparable else ""
        rows.append([*_labels(cell), *seeds_report.percentages(scores[cell]), beside])
    seeds = next(iter(runs.values()))
    paper_note = (
        "Beside the small network stands the paper's ResNet-18."
        if published
        else "The paper has no figures for this attacker."
    )
    return [
        f"Percentages, as the mean ± standard deviation over {len(seeds)} seed(s): benign on "
        f"{len(seeds[0].benign):,} images, and robust on {len(seeds[0].robust):,} of them. The "
        "best seed is chosen on validation images, as the paper chooses its best of ten; both "
        f"are given as benign / robust. {paper_note} {INTERVALS}",
        Table([*_CELL_COLUMNS, *seeds_report.COLUMNS, "Paper"], rows),
    ]


def _published_accuracy(cell: Cell, published: _Published) -> str:
    architecture = "resnet18" if cell.architecture == "small_cnn" else cell.architecture
    if (architecture, cell.arm) not in published.accuracies:
        return ""
    benign, robust = published.accuracies[architecture, cell.arm]
    return f"{benign:.1f} / {robust:.1f}"


def _run_times(runs: Runs, published: _Published | None) -> list[Block]:
    text = (
        "The median over seeds. A first run includes compiling, and a resumed one "
        "counts only its last part."
    )
    if published:
        text += (
            f" On one GPU, the paper took {published.training_hours} hours to train "
            f"and {published.search_hours} to search."
        )
    rows = [
        [*_labels(cell), f"{np.median([run.seconds for run in seeds]):,.0f}"]
        for cell, seeds in runs.items()
    ]
    return [text, Table([*_CELL_COLUMNS, "Seconds"], rows)]


def _figure(name: str, runs: Runs, arms: Sequence[str]) -> Figure:
    """Accuracy against the number of changed classes, with a curve for each arm."""

    def panel(architecture: str, outcome: str) -> plots.Panel:
        curves = {}
        for arm in arms:
            cells = [
                cell
                for cell in runs
                if cell.architecture == architecture and cell.arm in ("original", arm)
            ]
            rates = [seeds_report.pooled_rate(runs[cell], outcome) for cell in cells]
            curves[ARMS[arm]] = ([cell.count for cell in cells], rates)
        return plots.Panel(curves, f"{architecture}, {outcome}")

    rows = [
        [panel(architecture, "benign"), panel(architecture, "robust")]
        for architecture in dict.fromkeys(cell.architecture for cell in runs)
    ]
    caption = "Means over seeds, with 95% intervals over scenes. At 0 stands the original standard."
    return Figure(name, caption, plots.rate_curves(rows, "classes changed", "accuracy"))
