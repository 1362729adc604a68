"""The comparisons of designs as metrics, tables and the design paper's Figures 6 to 8."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import AttackConfig
from artifact_design.experiments.reports.headline import flagged, setbacks
from artifact_design.experiments.reports.standards_report import INTERVALS
from patch3d.core.statistics import Rate, rate
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table

ARMS = {
    "original": "the original standard",
    "pictograms": "pictograms alone",
    "random_colors": "random colours",
    "edge_colors": "edge colours",
    "optimized": "optimised",
    "static": "optimised from grey",
    "retrained": "retrained from scratch",
    "dajat_original": "DAJAT, original",
    "dajat_optimized": "DAJAT, optimised",
}
COLUMNS = ("Benign", "Robust", "95% interval", "Gain", "Certified", "Best seed")
_FIGURES = {
    "Figure 6: against the number of optimised classes": ("optimized", "static"),
    "Figure 7: training from scratch": ("optimized", "retrained"),
    "Figure 8: simpler designs": ("optimized", "pictograms", "random_colors", "edge_colors"),
}
# The paper's benign and robust percentages, with all classes changed: Table I and Section 6.6.
_PAPER = {
    "autoattack": {
        ("resnet18", "original"): (87.84, 49.25),
        ("resnet18", "optimized"): (93.47, 74.43),
        ("mobilenet_v2", "original"): (77.29, 28.09),
        ("mobilenet_v2", "optimized"): (89.33, 60.58),
        ("vgg16_bn", "original"): (87.98, 48.55),
        ("vgg16_bn", "optimized"): (93.34, 73.88),
        ("resnet18", "dajat_original"): (89.80, 52.67),
        ("resnet18", "dajat_optimized"): (92.59, 69.26),
    },
    "rp2_4": {
        ("resnet18", "original"): (95.81, 67.53),
        ("resnet18", "optimized"): (97.11, 83.86),
        ("mobilenet_v2", "original"): (92.50, 45.28),
        ("mobilenet_v2", "optimized"): (95.58, 69.86),
    },
}
_PAPER_HOURS = {"autoattack": (1.25, 28.92), "rp2_4": (8.17, 22.83)}  # Training, and the search.


class Cell(NamedTuple):
    architecture: str
    arm: str
    count: int  # type: ignore[assignment]

    @property
    def name(self) -> str:
        return f"{self.architecture}, {ARMS[self.arm]}"

    def folder(self, index: int) -> str:
        return f"models/{self.architecture}_{self.arm}_{self.count}_run{index}"


class Scored(NamedTuple):
    """One seed's model. `robust` covers the first of the images that `benign` and `scenes` do."""

    folder: str
    benign: np.ndarray
    robust: np.ndarray
    by_threat: dict[str, np.ndarray]
    certified: np.ndarray | None
    caveats: tuple[Caveat, ...]
    collapsed: str  # The classes that almost never withstand the attacks, in words.
    scenes: np.ndarray
    validation: float
    seconds: float


Results = Mapping[Cell, Sequence[Scored]]


def best(runs: Sequence[Scored]) -> Scored:
    return max(runs, key=lambda run: run.validation)


def _pooled(runs: Sequence[Scored], kind: str) -> Rate:
    outcomes = np.stack([getattr(run, kind) for run in runs], 1)
    return rate(outcomes, runs[0].scenes[: len(outcomes)])


def _spread(values: Sequence[float]) -> dict[str, Any]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "sd": deviation, "by_seed": list(map(float, values))}


def scores(runs: Sequence[Scored], baseline: Sequence[Scored] | None) -> dict[str, Any]:
    """One design's figures over its seeds, and its gain over the same seeds of `baseline`."""
    found: dict[str, Any] = {
        kind: _spread([getattr(run, kind).mean() for run in runs])
        | {"pooled": _pooled(runs, kind), "best": _pooled([best(runs)], kind)}
        for kind in ("benign", "robust", "certified")
        if getattr(runs[0], kind) is not None
    }
    by_threat = {
        threat: {"robust": _spread([run.by_threat[threat].mean() for run in runs])}
        for threat in runs[0].by_threat
    }
    if baseline and baseline is not runs:
        pairs = list(zip(runs, baseline, strict=True))
        found["gain"] = _spread([new.robust.mean() - old.robust.mean() for new, old in pairs])
        for threat, figures in by_threat.items():
            figures["gain"] = _spread(
                [new.by_threat[threat].mean() - old.by_threat[threat].mean() for new, old in pairs]
            )
    return found | {"by_threat": by_threat, "best_folder": best(runs).folder}


def design_setbacks(
    name: str, figures: Mapping[str, Any], threats: Mapping[str, str]
) -> list[Caveat]:
    """Where a design, with these `scores`, is less robust than its baseline."""
    by_threat = figures["by_threat"] if "gain" in figures else {}
    gains = {threat: each["gain"]["mean"] for threat, each in by_threat.items()}
    return setbacks(f"The design {name!r}", gains, threats)


def headline(
    name: str, runs: Sequence[Scored], figures: Mapping[str, Any], threats: Mapping[str, str]
) -> dict[str, str]:
    """The summary's line on one design, with these `scores`, for each threat."""
    caveats = [caveat for run in runs for caveat in run.caveats]
    caveats += design_setbacks(name, figures, threats)
    lines = {}
    for threat, limits in threats.items():
        attacked = figures["by_threat"][threat]
        text = f"benign {_percent(figures['benign'])}%, robust {_percent(attacked['robust'])}%"
        if "gain" in attacked:
            text += f", gain {_percent(attacked['gain'], '+')} points"
        lines[name if len(threats) == 1 else f"{name}, at {limits}"] = flagged(
            text, caveats, threat
        )
    if collapsed := [run.collapsed for run in runs if run.collapsed]:
        lines[f"{name}: classes that collapse under attack"] = (
            f"{collapsed[0]}; some do with {len(collapsed)} of {len(runs)} seed(s)"
        )
    return lines


def metrics(results: Results) -> list[dict[str, Any]]:
    def baseline(cell: Cell) -> Cell:
        return Cell(cell.architecture, "dajat_original" if "dajat" in cell.arm else "original", 0)

    return [
        cell._asdict() | scores(runs, results.get(baseline(cell))) for cell, runs in results.items()
    ]


def percentages(found: Mapping[str, Any]) -> list[str]:
    """The cells of `COLUMNS`."""
    pooled = found["robust"]["pooled"]
    return [
        _percent(found["benign"]),
        _percent(found["robust"]),
        f"{100 * pooled['low']:.0f} to {100 * pooled['high']:.0f}",
        _percent(found.get("gain"), "+"),
        _percent(found.get("certified")),
        " / ".join(f"{100 * found[kind]['best']['value']:.1f}" for kind in ("benign", "robust")),
    ]


def _percent(spread: Mapping[str, Any] | None, sign: str = "") -> str:
    if spread is None:
        return ""
    return f"{100 * spread['mean']:{sign}.1f}" + (
        "" if spread["sd"] is None else f" ± {100 * spread['sd']:.1f}"
    )


def summary(results: Results, threats: Mapping[str, str]) -> dict[str, str]:
    most = max(cell.count for cell in results)
    lines: dict[str, str] = {}
    for (cell, runs), figures in zip(results.items(), metrics(results), strict=True):
        if cell.count in (0, most):
            lines |= headline(cell.name, runs, figures, threats)
    return lines


def sections(results: Results, attack: AttackConfig) -> dict[str, list[Block]]:
    standard = AttackConfig(attacks=attack.attacks)
    threat = ",".join(attack.attacks) if attack == standard else ""
    most = max(cell.count for cell in results)
    rows = []
    for cell, found in zip(results, metrics(results), strict=True):
        theirs = "resnet18" if cell.architecture == "small_cnn" else cell.architecture
        paper = _PAPER.get(threat, {}).get((theirs, cell.arm)) if cell.count in (0, most) else None
        beside = f"{paper[0]:.1f} / {paper[1]:.1f}" if paper else ""
        rows.append([cell.architecture, ARMS[cell.arm], cell.count, *percentages(found), beside])
    header = ["Network", "Design", "Classes", *COLUMNS, "Paper"]
    (runs, *_), hours = results.values(), _PAPER_HOURS.get(threat)
    found_sections: dict[str, list[Block]] = {
        "Accuracy: Table I": [
            f"Percentages, as the mean ± standard deviation over {len(runs)} seed(s): benign on "
            f"{len(runs[0].benign):,} images, and robust on {len(runs[0].robust):,} of them. The "
            "best seed is chosen on validation images, as the paper chooses its best of ten; both "
            "are given as benign / robust. Beside the small network stands the paper's ResNet-18. "
            f"{INTERVALS}",
            Table(header, rows),
        ]
    }
    for number, (heading, arms) in enumerate(_FIGURES.items(), start=6):
        present = [arm for arm in arms if any(cell.arm == arm for cell in results)]
        if len(present) > (number != 6):
            found_sections[heading] = [_figure(f"figure{number}", results, present)]
    times = [
        [*cell[:1], ARMS[cell.arm], cell.count, f"{np.median([r.seconds for r in own]):,.0f}"]
        for cell, own in results.items()
    ]
    found_sections["Run times"] = [
        "The median over seeds. A first run includes compiling, and a resumed one "
        "counts only its last part."
        + (
            " On one GPU, the paper took {} hours to train and {} to search.".format(*hours)
            if hours
            else ""
        ),
        Table([*header[:3], "Seconds"], times),
    ]
    return found_sections


def _figure(name: str, results: Results, arms: Sequence[str]) -> Figure:
    def panel(architecture: str, kind: str) -> plots.Panel:
        curves = {}
        for arm in arms:
            cells = [
                c for c in results if c.architecture == architecture and c.arm in ("original", arm)
            ]
            curves[ARMS[arm]] = [c.count for c in cells], [_pooled(results[c], kind) for c in cells]
        return plots.Panel(curves, f"{architecture}, {kind}")

    architectures = dict.fromkeys(cell.architecture for cell in results)
    rows = [
        [panel(architecture, kind) for kind in ("benign", "robust")]
        for architecture in architectures
    ]
    caption = "Means over seeds, with 95% intervals over scenes. At 0 stands the original standard."
    return Figure(name, caption, plots.rate_curves(rows, "classes changed", "accuracy"))
