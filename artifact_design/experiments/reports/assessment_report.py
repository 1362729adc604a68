"""A robustness evaluation as metrics, report blocks and per-image records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.evaluation.caveats import collapsed_classes
from artifact_design.evaluation.wording import meaning_of_robust
from artifact_design.experiments.reports.headline import flagged, gate_failure, warnings_of
from artifact_design.experiments.shared.assessment import Assessed, Assessment, AssessmentSettings
from artifact_design.threats.kinds import NORM_BALL
from patch3d.core.checks import as_float
from patch3d.core.statistics import format_rate
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table, contact_sheet

_GALLERY = 8
_CERTIFIED = (
    "An image is certified if it is proven to stay correct, so the true robust accuracy at "
    "{limits} lies between the certified figure and the attacked one. {remark}"
)
_BUDGET_AXES = {"linf": (255, "Linf budget (/255)"), "l2": (1, "L2 budget")}


def metrics(assessed: Assessed, settings: AssessmentSettings) -> dict[str, Any]:
    """The figures of one model, as `results.json` holds them."""
    result = assessed.result
    rate = assessed.rate
    by_threat: dict[str, dict[str, Any]] = {
        threat: {"limits": limits, "robust": rate(result.by_threat[threat])}
        for threat, limits in settings.threats.items()
    }
    for threat, certificate in assessed.certified.items():
        by_threat[threat]["certified"] = rate(certificate.proven)
    headline = {"benign": rate(assessed.benign), "robust": rate(result.robust)}
    if assessed.certified_overall is not None:
        headline["certified"] = rate(assessed.certified_overall)
    return {
        **headline,
        "reliable": not assessed.caveats,
        "goal": {
            "name": settings.attack.goal_name,
            "target": assessed.target,
            "exempt_images": int(result.exempt.sum()),
            "meaning": meaning_of_robust(settings.attack),
        },
        "by_threat": by_threat,
        "by_attack": {name: rate(survived) for name, survived in result.survived.items()},
        "by_class": [
            {
                "class": assessed.class_names[label],
                "benign": rate(result.benign, assessed.labels == label),
                "robust": rate(result.robust, assessed.labels == label),
            }
            for label in np.unique(assessed.labels)
        ],
        "covered": result.covered,
        "curves": {
            name: {
                "budgets": settings.budgets,
                "robust": [rate(survived) for survived in curve.survived.values()],
                "covered": [curve.covered.get(budget) for budget in curve.survived],
            }
            for name, curve in assessed.curves.items()
        },
        "notes": result.notes,
    }


def summary(assessed: Assessed, settings: AssessmentSettings) -> dict[str, str]:
    """The headline: a figure for each threat, with whatever speaks against it."""
    result = assessed.result

    def accuracy(outcomes: np.ndarray) -> str:
        return format_rate(assessed.rate(outcomes))

    lines = {"Benign accuracy": accuracy(assessed.benign)}
    for threat, limits in settings.threats.items():
        robust = result.by_threat[threat]
        lines[f"Robust accuracy at {limits}"] = flagged(accuracy(robust), assessed.caveats, threat)
        if threat in assessed.certified:
            lines[f"Certified accuracy at {limits}"] = accuracy(assessed.certified[threat].proven)
        if collapsed := collapsed_classes(robust, assessed.labels, assessed.class_names):
            lines[f"Classes that collapse at {limits}"] = collapsed
    if len(settings.threats) > 1:
        worst = flagged(accuracy(result.robust), assessed.caveats)
        lines["Robust to each of these threats in turn"] = worst
    if assessed.target is not None:
        lines["Target"] = (
            f"{_short_names(assessed)[assessed.target]}; its own {result.exempt.sum():,} images "
            "are not attacked, and are robust if correct"
        )
    return lines


def blocks(name: str, assessed: Assessed, settings: AssessmentSettings) -> list[Block]:
    """The report's section on one model. `name` begins the names of its figures' files."""
    figures = metrics(assessed, settings)
    by_class = [
        [_short(row["class"]), format_rate(row["benign"]), format_rate(row["robust"])]
        for row in figures["by_class"]
    ]
    return [
        *_remarks(assessed, settings),
        _attack_table(figures, settings),
        *_curves(name, figures["curves"], settings),
        *_gallery(name, assessed),
        Table(["Class", "Benign", "Robust"], by_class),
    ]


def inputs(assessed: Assessed, files: Sequence[Path] = ()) -> list[Block]:
    """A sheet of the first images as the model received them, with their classes and files."""
    names = _short_names(assessed)
    captions = [names[label] for label in assessed.labels]
    if files:
        captions = [f"{file.name}\n{name}" for file, name in zip(files, captions, strict=True)]
    return [contact_sheet(assessed.images, captions)]


def findings(
    title: str, name: str, assessed: Assessed, assess: Assessment, files: Sequence[Path] = ()
) -> Findings:
    """The whole report on one model."""
    settings = assess.settings
    accuracy = float(assessed.result.robust.mean())
    return Findings(
        title=title,
        metrics=metrics(assessed, settings),
        summary=summary(assessed, settings),
        sections={
            "What the model received": inputs(assessed, files),
            "Accuracy under attack": blocks(name, assessed, settings),
        },
        records={"images": records(assessed, files)},
        arrays={"adversarial": assessed.result.adversarial},
        warnings=warnings_of({name: assessed.caveats}),
        failure=gate_failure(settings.min_robust_accuracy, accuracy, assessed.caveats),
    )


def records(assessed: Assessed, files: Sequence[Path] = ()) -> Table:
    """One row for each image, with its file or else its scene."""
    result = assessed.result
    certificate = assessed.certified.get(NORM_BALL)
    source = {"file": [str(file) for file in files]} if files else {"scene": assessed.scenes}
    columns: dict[str, Any] = {
        "image": range(len(assessed.labels)),
        **source,
        "label": assessed.labels,
        "benign": _bits(result.benign),
        "robust": _bits(result.robust),
        "broken_by": result.broken_by,
        "prediction": result.predictions,
        **_sizes_of_changes(assessed),
        "certified": _bits(certificate.proven) if certificate else [""] * len(assessed.labels),
        **{f"robust_to_{threat}": _bits(robust) for threat, robust in result.by_threat.items()},
    }
    # There may be scenes for more images than were attacked.
    return Table(list(columns), list(zip(*columns.values(), strict=False)))


def _bits(outcomes: np.ndarray) -> list[int]:
    return outcomes.astype(int).tolist()


def _sizes_of_changes(assessed: Assessed) -> dict[str, list[Any]]:
    sizes: dict[str, list[Any]] = {"linf": [], "l2": [], "area_changed": []}
    for index in range(len(assessed.labels)):
        change = assessed.result.adversarial[index] - as_float(assessed.images[index])
        sizes["linf"].append(np.abs(change).max())
        sizes["l2"].append(np.linalg.norm(change))
        sizes["area_changed"].append((change != 0).any(-1).mean().round(6))
    return sizes


def _short(class_name: str) -> str:
    return class_name.partition(",")[0]


def _short_names(assessed: Assessed) -> list[str]:
    """Each class's first synonym. The prediction -1 picks the last entry, which is "NaN"."""
    return [*map(_short, assessed.class_names), "NaN"]


def _remarks(assessed: Assessed, settings: AssessmentSettings) -> list[str]:
    remarks = [
        f"{meaning_of_robust(settings.attack)} The attacks keep within {settings.attacker}. "
        f"All {len(assessed.labels):,} images count, also those wrong to begin with. Every "
        "success was confirmed by a plain float32 pass.",
        *assessed.result.notes,
    ]
    if settings.properties:
        remarks.append(
            "The problems for a verifier are in the run's verification folder. Each asks whether "
            "any wrong class can win."
        )
    for threat, certificate in assessed.certified.items():
        limits = settings.threats[threat]
        remarks.append(_CERTIFIED.format(limits=limits, remark=certificate.remark))
    return remarks


def _attack_table(figures: dict[str, Any], settings: AssessmentSettings) -> Table:
    covered = figures["covered"]
    is_cumulative = settings.attack.order == "cumulative"
    order = "after it and those of its threat above it" if is_cumulative else "after it alone"
    rows = [
        [attack, format_rate(survived), f"{covered[attack]:.2%}" if attack in covered else ""]
        for attack, survived in figures["by_attack"].items()
    ]
    return Table(["Attack", f"Accuracy {order}", "Area covered" if covered else ""], rows)


def _curves(name: str, curves: dict[str, Any], settings: AssessmentSettings) -> list[Figure]:
    if not settings.budgets:
        return []
    positions: dict[str, Any]
    if settings.attack.budget_name == "area":
        label = "area really covered (% of the image)"
        positions = {
            # Where no image was left to attack, no sticker was placed and the curve has ended.
            attack: [100 * (area or np.nan) for area in curve["covered"]]
            for attack, curve in curves.items()
        }
    else:
        scale, label = _BUDGET_AXES[settings.attack.norm]
        positions = dict.fromkeys(curves, scale * np.array(settings.budgets))
    lines = {attack: (positions[attack], curve["robust"]) for attack, curve in curves.items()}
    caption = "Accuracy with 95% intervals. An image that falls stays fallen at larger budgets."
    png = plots.rate_curves([[plots.Panel(lines)]], label, "robust accuracy")
    return [Figure(f"{name}_curve", caption, png)]


def _gallery(name: str, assessed: Assessed) -> list[Figure]:
    result = assessed.result
    fallen = np.flatnonzero(result.broken_by != "")[:_GALLERY]
    if not len(fallen):
        return []
    clean = as_float(assessed.images[fallen])
    adversarial = result.adversarial[fallen]
    change = adversarial - clean
    magnified = 0.5 + change / (2 * np.abs(change).max((1, 2, 3), keepdims=True) + 1e-12)
    names = _short_names(assessed)
    titles = [
        [names[label] for label in assessed.labels[fallen]],
        [names[prediction] for prediction in result.predictions[fallen]],
        list(result.broken_by[fallen]),
    ]
    rows = [list(clean), list(adversarial), list(magnified)]
    png = plots.gallery(rows, titles, ["image", "attacked", "change"])
    caption = "The first images that fell, with the predictions and the attack."
    return [Figure(f"{name}_examples", caption, png)]
