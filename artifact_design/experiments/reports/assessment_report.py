"""A robustness evaluation as metrics, report blocks and per-image records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.evaluation.caveats import collapsed_classes
from artifact_design.evaluation.stages import NORM_BALL
from artifact_design.experiments.reports.headline import flagged, warnings_of
from artifact_design.experiments.shared.assessment import Assessed, Assessment, AssessmentSettings
from patch3d.core.checks import as_float
from patch3d.core.statistics import format_rate
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table, contact_sheet

_GALLERY = 8
_CERTIFIED = (
    "An image is certified if interval bounds prove that no digital attack can succeed, so the "
    "true robust accuracy at {threat} lies between the certified figure and the attacked one. "
    "The certificate says nothing of stickers. The bounds are loose, and prove little "
    "unless the model was trained with the defence ibp."
)


def metrics(assessed: Assessed, settings: AssessmentSettings) -> dict[str, Any]:
    result, names, rate = assessed.result, assessed.class_names, assessed.rate
    by_threat: dict[str, dict[str, Any]] = {
        threat: {"limits": limits, "robust": rate(result.by_threat[threat])}
        for threat, limits in settings.threats.items()
    }
    if assessed.certified is not None:
        by_threat[NORM_BALL]["certified"] = rate(assessed.certified)
    certified = assessed.certified_overall
    return {
        "benign": rate(assessed.benign),
        "robust": rate(result.robust),
        **({} if certified is None else {"certified": rate(certified)}),
        "reliable": not assessed.caveats,
        "by_threat": by_threat,
        "by_attack": {name: rate(survived) for name, survived in result.survived.items()},
        "by_class": [
            {
                "class": names[label],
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
        "notes": settings.attack.notes(len(names)),
    }


def summary(assessed: Assessed, settings: AssessmentSettings) -> dict[str, str]:
    """The headline: a figure for each threat, with whatever speaks against it."""
    result = assessed.result
    lines = {"Benign accuracy": format_rate(assessed.rate(assessed.benign))}
    for threat, limits in settings.threats.items():
        robust = result.by_threat[threat]
        figure = flagged(format_rate(assessed.rate(robust)), assessed.caveats, threat)
        lines[f"Robust accuracy at {limits}"] = figure
        if threat == NORM_BALL and assessed.certified is not None:
            lines[f"Certified accuracy at {limits}"] = format_rate(
                assessed.rate(assessed.certified)
            )
        if collapsed := collapsed_classes(robust, assessed.labels, assessed.class_names):
            lines[f"Classes that collapse at {limits}"] = collapsed
    if len(settings.threats) > 1:
        worst = format_rate(assessed.rate(result.robust))
        lines["Robust to each of these threats in turn"] = flagged(worst, assessed.caveats)
    return lines


def blocks(name: str, assessed: Assessed, settings: AssessmentSettings) -> list[Block]:
    """The report's section on one model; `name` prefixes its figures' files."""
    found, config = metrics(assessed, settings), settings.attack
    order = "after it alone"
    if config.order == "cumulative":
        order = "after it and those of its threat above it"
    by_attack = [
        [
            attack,
            format_rate(survived),
            f"{found['covered'][attack]:.2%}" if attack in found["covered"] else "",
        ]
        for attack, survived in found["by_attack"].items()
    ]
    by_class = [
        [_short(row["class"]), format_rate(row["benign"]), format_rate(row["robust"])]
        for row in found["by_class"]
    ]
    remarks = list(found["notes"])
    if settings.properties:
        remarks.append("The problems for a verifier are in the run's verification folder.")
    if assessed.certified is not None:
        remarks.append(_CERTIFIED.format(threat=config.ball.in_words))
    return [
        f"An image is robust if it is classified correctly, and stays so under every attack "
        f"within {settings.attacker}. All {len(assessed.labels):,} attacked images count, also "
        "those wrong to begin with. Every success was confirmed by a plain float32 pass.",
        *remarks,
        Table(
            ["Attack", f"Accuracy {order}", "Area covered" if found["covered"] else ""], by_attack
        ),
        *_curves(name, found["curves"], settings),
        *_gallery(name, assessed),
        Table(["Class", "Benign", "Robust"], by_class),
    ]


def inputs(assessed: Assessed, files: Sequence[Path] = ()) -> list[Block]:
    names = [_short(assessed.class_names[label]) for label in assessed.labels]
    return [
        contact_sheet(
            assessed.images, [f"{f.name}\n{n}" for f, n in zip(files, names, strict=False)] or names
        )
    ]


def findings(
    title: str, name: str, assessed: Assessed, assess: Assessment, files: Sequence[Path] = ()
) -> Findings:
    """The whole report on one model."""
    return Findings(
        title=title,
        metrics=metrics(assessed, assess.settings),
        summary=summary(assessed, assess.settings),
        sections={
            "What the model received": inputs(assessed, files),
            "Accuracy under attack": blocks(name, assessed, assess.settings),
        },
        records={"images": records(assessed, files)},
        arrays={"adversarial": assessed.result.adversarial},
        warnings=warnings_of({name: assessed.caveats}),
        failure=assess.failure(assessed.result.robust.mean(), assessed.caveats),
    )


def records(assessed: Assessed, files: Sequence[Path] = ()) -> Table:
    """One row for each image, with its file or else its scene."""
    result, source_name = assessed.result, "file" if files else "scene"
    sources: Any = list(map(str, files)) or assessed.scenes
    changes = [
        (np.abs(delta).max(), np.linalg.norm(delta), (delta != 0).any(-1).mean().round(6))
        for delta in (
            result.adversarial[i] - as_float(assessed.images[i]) for i in range(len(result.robust))
        )
    ]
    header = ["image", source_name, "label", "benign", "robust", "broken_by", "prediction"]
    rows = [
        (
            *(index, sources[index], label, int(result.benign[index]), int(result.robust[index])),
            *(result.broken_by[index], result.predictions[index], *changes[index]),
            "" if assessed.certified is None else int(assessed.certified[index]),
            *(int(robust[index]) for robust in result.by_threat.values()),
        )
        for index, label in enumerate(assessed.labels)
    ]
    threats = [f"robust_to_{threat}" for threat in result.by_threat]
    return Table([*header, "linf", "l2", "area_changed", "certified", *threats], rows)


def _short(class_name: str) -> str:
    return class_name.partition(",")[0]


def _curves(name: str, curves: dict[str, Any], settings: AssessmentSettings) -> list[Figure]:
    if not settings.budgets:
        return []
    config, budgets = settings.attack, np.array(settings.budgets)
    scale, label = {"linf": (255, "Linf budget (/255)"), "l2": (1, "L2 budget")}[config.norm]
    points: dict[str, Any] = dict.fromkeys(curves, scale * budgets)
    if config.budget_name == "area":
        label = "area really covered (% of the image)"
        points = {
            # Where no image was left to attack, no sticker was placed and the curve has ended.
            attack: [100 * (area or np.nan) for area in curve["covered"]]
            for attack, curve in curves.items()
        }
    lines = {attack: (points[attack], curve["robust"]) for attack, curve in curves.items()}
    caption = "Accuracy with 95% intervals. An image that falls stays fallen at larger budgets."
    png = plots.rate_curves([[plots.Panel(lines)]], label, "robust accuracy")
    return [Figure(f"{name}_curve", caption, png)]


def _gallery(name: str, assessed: Assessed) -> list[Figure]:
    result, names = assessed.result, [*map(_short, assessed.class_names), "NaN"]
    fallen = np.flatnonzero(result.benign & ~result.robust)[:_GALLERY]
    if not len(fallen):
        return []
    clean, adversarial = as_float(assessed.images[fallen]), result.adversarial[fallen]
    change = adversarial - clean
    change = 0.5 + change / (2 * np.abs(change).max((1, 2, 3), keepdims=True) + 1e-12)
    titles = [
        [names[label] for label in assessed.labels[fallen]],
        [names[label] for label in result.predictions[fallen]],
        list(result.broken_by[fallen]),
    ]
    rows = [list(clean), list(adversarial), list(change)]
    png = plots.gallery(rows, titles, ["image", "attacked", "change"])
    return [
        Figure(
            f"{name}_examples",
            "The first images that fell, with the predictions and the attack.",
            png,
        )
    ]
