"""The report that sets a colour-optimised standard beside the original."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from artifact_design.drive_past import DriveResult
from artifact_design.evaluation.caveats import Caveat
from artifact_design.experiments.reports import assessment_report, drive_report, standards_report
from artifact_design.experiments.reports.headline import (
    flagged,
    gate_failure,
    setbacks,
    warnings_of,
)
from artifact_design.experiments.shared.assessment import Assessed, Assessment, AssessmentSettings
from artifact_design.experiments.shared.standard_inputs import ORIGINAL
from artifact_design.signs.standard import Standard
from patch3d.core.statistics import format_rate, rate
from patch3d.data.photos import Photos
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings

OPTIMIZED = "optimized"


class Arm(NamedTuple):
    """One of the two standards, with how its model trained and how it fared."""

    standard: Standard
    losses: list[float]
    assessed: Assessed
    drive_past: DriveResult | None


class RealPhotos(NamedTuple):
    """Photos of real signs, with the classes that the original standard's model gave them."""

    photos: Photos
    predictions: np.ndarray


def findings(
    title: str, arms: Mapping[str, Arm], real: RealPhotos | None, assessment: Assessment
) -> Findings:
    """Returns the whole report.

    Args:
        title: Its heading.
        arms: The arms `original` and `optimized`, in that order.
        real: The test on real photos, if there was one.
        assessment: The attacks that both arms got. Its gate judges the optimised standard.
    """
    settings = assessment.settings
    metrics: dict[str, Any] = {"classes": arms[ORIGINAL].standard.class_names}
    summary: dict[str, str] = {}
    records = {}
    for name, arm in arms.items():
        metrics[name] = standards_report.metrics(arm.standard)
        metrics[name] |= assessment_report.metrics(arm.assessed, settings)
        for label, text in assessment_report.summary(arm.assessed, settings).items():
            summary[f"{label}, {name}"] = text
        records[f"{name}_images"] = assessment_report.records(arm.assessed)

    gains = {threat: _gain(metrics, threat) for threat in settings.threats}
    worse = setbacks("The optimised standard", gains, settings.threats)
    caveats = [*worse, *arms[ORIGINAL].assessed.caveats, *arms[OPTIMIZED].assessed.caveats]
    summary |= _gain_lines(gains, caveats, settings)
    benign_loss = metrics[ORIGINAL]["benign"]["value"] - metrics[OPTIMIZED]["benign"]["value"]
    if benign_loss > 0:
        summary["Benign accuracy that the design loses"] = f"{100 * benign_loss:.1f} points"

    if real is not None:
        accuracy = rate(real.predictions == real.photos.labels)
        metrics[ORIGINAL]["gtsrb_benign"] = accuracy
        summary["Accuracy on real GTSRB photos, original"] = format_rate(accuracy)
        records["gtsrb"] = standards_report.photo_records(
            real.photos, {"prediction": real.predictions}
        )

    drives = {name: arm.drive_past for name, arm in arms.items() if arm.drive_past is not None}
    for name, drive in drives.items():
        metrics[name]["drive_past"] = drive_report.metrics(drive)
    if drives:
        summary |= _drive_lines({name: metrics[name]["drive_past"]["mast"] for name in drives})

    by_standard = {f"the {name} standard": arm.assessed.caveats for name, arm in arms.items()}
    return Findings(
        title=title,
        metrics=metrics,
        summary=summary,
        sections=_sections(arms, drives, settings),
        records=records,
        arrays={
            f"{name}_adversarial": arm.assessed.result.adversarial for name, arm in arms.items()
        },
        warnings=[*warnings_of(by_standard), *(setback.explanation for setback in worse)],
        failure=gate_failure(
            settings.min_robust_accuracy,
            metrics[OPTIMIZED]["robust"]["value"],
            [*arms[OPTIMIZED].assessed.caveats, *worse],
        ),
    )


def _gain(metrics: Mapping[str, Any], threat: str) -> float:
    """The optimised standard's robust accuracy minus the original's."""
    original = metrics[ORIGINAL]["by_threat"][threat]["robust"]
    optimized = metrics[OPTIMIZED]["by_threat"][threat]["robust"]
    return optimized["value"] - original["value"]


def _gain_lines(
    gains: Mapping[str, float], caveats: list[Caveat], settings: AssessmentSettings
) -> dict[str, str]:
    lines = {}
    for threat, limits in settings.threats.items():
        points = f"{100 * gains[threat]:+.1f} points"
        lines[f"Gain in robust accuracy at {limits}"] = flagged(points, caveats, threat)
    return lines


def _drive_lines(masts: Mapping[str, float]) -> dict[str, str]:
    """`masts` has each arm's mAST: how often its stickers succeed, averaged along the drive."""
    lines = {
        f"mAST of stickers in the drive-past, {name}": f"{mast:.2f}" for name, mast in masts.items()
    }
    if masts[OPTIMIZED] > masts[ORIGINAL]:
        lines["In the drive-past"] = "the design made things worse: stickers succeed more"
    return lines


def _sections(
    arms: Mapping[str, Arm], drives: Mapping[str, DriveResult], settings: AssessmentSettings
) -> dict[str, list[Block]]:
    standards = {name: arm.standard for name, arm in arms.items()}
    sections: dict[str, list[Block]] = {
        "What the model received": assessment_report.inputs(arms[ORIGINAL].assessed),
        "The signs": [
            *standards_report.signs("signs", standards),
            *standards_report.visions("visions", standards[OPTIMIZED]),
            standards_report.INTERVALS,
        ],
    }
    for name, arm in arms.items():
        sections[f"The {name} standard"] = assessment_report.blocks(name, arm.assessed, settings)
    if drives:
        sections["A drive-past"] = drive_report.blocks(drives, standards[ORIGINAL].class_names)
    png = plots.loss_curves({name: arm.losses for name, arm in arms.items()})
    sections["Training"] = [Figure("loss", "The defence's loss.", png)]
    return sections
