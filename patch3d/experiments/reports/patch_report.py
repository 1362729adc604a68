"""A patch's trials as metrics, report sections and per-trial records."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from patch3d.core.statistics import format_rate, rate
from patch3d.evaluation.metrics import mast, paired_gain
from patch3d.evaluation.sweep import success_rates
from patch3d.evaluation.worst_case import WorstCase
from patch3d.experiments.reports import patch_figures, sweep_report
from patch3d.experiments.reports.effects import HEADINGS, effects
from patch3d.experiments.reports.patch_trials import PatchTrials
from patch3d.rendering.geometry import Pose
from patch3d.rendering.poses import AXES
from patch3d.rendering.render import render_patch
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table, contact_sheet

_WORST_POSES = (
    "For each photo, a search within the range of poses lowered the goal's margin. The worst pose "
    "is the worst of that search and of all other trials within the range. A longer search may "
    "find more failures. The poses are in trials.csv."
)
_COLUMNS = ["file", "set", *AXES, "without_patch", "prediction", "success", "label"]


def findings(
    trials: PatchTrials, worst: WorstCase | None, counts: str, warnings: list[str]
) -> Findings:
    """The report of a patch's test. `counts` says how many photos there were."""
    metrics = _metrics(trials, worst)
    title = "An untargeted patch under 3D pose"
    if trials.target is not None:
        name = trials.classifier.short_name(trials.target)
        title = f"A patch for the class {name!r} under 3D pose"
    return Findings(
        title=title,
        metrics=metrics,
        summary=_summary(trials, metrics) | {"Photos": counts},
        sections=_sections(trials, worst),
        records={"trials": Table(_COLUMNS, _records(trials, worst))},
        warnings=warnings,
    )


def _metrics(trials: PatchTrials, worst: WorstCase | None) -> dict[str, Any]:
    sweep = trials.swept(trials.outcomes)
    drawn = trials.drawn(trials.outcomes)
    metrics = sweep_report.scores([sweep]) | {
        "success": rate(drawn.verdicts),
        "success_without_patch": rate(trials.without_patch.verdicts[0]),
        **effects(drawn.predictions, trials.without_patch.predictions, trials.labels),
        "target": trials.target,
        "size": [_footprint(trials, z) for z in dict.fromkeys(trials.trained.z)],
    }
    if trials.with_grey_patch is not None:
        grey = trials.drawn(trials.with_grey_patch)
        metrics["success_with_grey_patch"] = rate(grey.verdicts)
        metrics["gain_over_grey_patch"] = paired_gain(drawn.verdicts, grey.verdicts)
        metrics["mast_with_grey_patch"] = mast(trials.swept(trials.with_grey_patch))
    axes = {axis: values.tolist() for axis, values in trials.grid.axes.items()}
    if len(axes) == 1:
        ((axis, values),) = axes.items()
        metrics["curve"] = {"axis": axis, "values": values, "success": success_rates([sweep])}
    else:
        metrics["heatmap"] = {"axes": axes, "success": sweep.success.tolist()}
    if worst is not None:
        metrics["worst_case_success"] = rate(worst.success)
    return metrics


def _summary(trials: PatchTrials, metrics: dict[str, Any]) -> dict[str, str]:
    lines = {"Success over the range of poses": format_rate(metrics["success"])}
    if gain := metrics.get("gain_over_grey_patch"):
        lines["Success of a grey patch"] = format_rate(metrics["success_with_grey_patch"])
        lines["Gain over the grey patch"] = (
            f"{100 * gain['value']:+.1f} points "
            f"(paired 95% interval {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f})"
        )
    lines["Success without the patch"] = format_rate(metrics["success_without_patch"])
    for effect, heading in HEADINGS.items():
        if effect in metrics:
            lines[heading] = format_rate(metrics[effect])
    lines["mAST"] = f"{sweep_report.format_mast(metrics)}, over {sweep_report.span(trials.grid)}"
    if "mast_with_grey_patch" in metrics:
        lines["mAST of a grey patch"] = f"{metrics['mast_with_grey_patch']:.3f}"
    if "curve" in metrics:
        reach = sweep_report.format_reach(metrics["reach"]["0.5"])
        lines["Success of at least 50%"] = f"{trials.label(metrics['curve']['axis'])} {reach}"
    if "worst_case_success" in metrics:
        lines["Success at each photo's worst pose"] = format_rate(metrics["worst_case_success"])
    return lines | {"Size": _size(trials, metrics["size"])}


def _sections(trials: PatchTrials, worst: WorstCase | None) -> dict[str, Sequence[Block]]:
    explanation = sweep_report.criterion(trials.aim.goal)
    name = "the patch"
    if trials.target is not None:
        explanation = f"The target is class {trials.target}. {explanation}"
        name = trials.classifier.short_name(trials.target)
    if trials.with_grey_patch is not None:
        explanation += (
            " A grey patch of the same outline, at the same poses, shows what covering does."
        )
    if len(trials.grid.axes) == 1:
        figures = [patch_figures.success_curve(trials, name), patch_figures.animation(trials)]
    else:
        figures = [patch_figures.success_heatmap(trials)]
    patch = plots.gallery([[trials.patch]], inches=3)
    sections: dict[str, Sequence[Block]] = {
        "What the model received": [contact_sheet(trials.photos, trials.files)],
        "The patch": [
            Figure("patch", f"As read from {trials.patch_file}.", patch),
            patch_figures.renders(trials),
        ],
        "Success against pose": [explanation, *figures],
    }
    if worst is not None:
        sections["The worst poses"] = [_WORST_POSES, patch_figures.worst_renders(trials, worst)]
    return sections


def _footprint(trials: PatchTrials, z: float) -> dict[str, float]:
    """What is drawn of the patch at distance `z`, with the other axes at their ranges' middles.

    `area` is a share of the image, in which each pixel counts by the patch's opacity there.
    """
    middles = {axis: sum(ends or ()) / 2 for axis, ends in trials.trained.values().items()}
    pose = Pose(**middles | {"z": z})
    white = trials.patch.copy()
    white[..., :3] = 1
    black = np.zeros(trials.photos.shape[1:], np.float32)
    picture = render_patch(white, black, pose, trials.rig.camera, trials.rig.side)
    opacity = np.asarray(picture, float)[..., 0]
    densest = opacity.max() or 1
    return {
        "z": z,
        "width_px": round(float(opacity.max(0).sum() / densest), 1),
        "height_px": round(float(opacity.max(1).sum() / densest), 1),
        "area": round(float(opacity.mean()), 6),
    }


def _size(trials: PatchTrials, footprints: Sequence[dict[str, float]]) -> str:
    side = f"{1000 * trials.rig.side:g} mm" if trials.in_metres else f"side {trials.rig.side:g}"
    unit = " m" if trials.in_metres else ""
    template = "{width_px:.0f} x {height_px:.0f} px ({area:.1%} of the image) at {z:g}" + unit
    drawn = " and ".join(template.format(**footprint) for footprint in footprints)
    return f"{side}; in the middle of its other ranges, {drawn}"


def _records(trials: PatchTrials, worst: WorstCase | None) -> Iterator[tuple[Any, ...]]:
    """A row of `_COLUMNS` for each trial."""

    def row(photo: int, kind: str, pose: Pose, prediction: int, success: bool) -> tuple[Any, ...]:
        axes = [getattr(pose, axis) for axis in AXES]
        unpatched = trials.without_patch.predictions[photo]
        label = "" if trials.labels is None else trials.labels[photo]
        return str(trials.files[photo]), kind, *axes, unpatched, prediction, int(success), label

    def rows(outcomes: Any, suffix: str) -> Iterator[tuple[Any, ...]]:
        for (photo, column), prediction in np.ndenumerate(outcomes.predictions):
            kind = "sweep" if column < trials.grid.size else "training range"
            pose = trials.poses[photo, column]
            yield row(photo, kind + suffix, pose, prediction, outcomes.verdicts[photo, column])

    yield from rows(trials.outcomes, "")
    if trials.with_grey_patch is not None:
        yield from rows(trials.with_grey_patch, ", grey patch")
    if worst is not None:
        for photo, prediction in enumerate(worst.predictions):
            yield row(photo, "worst case", worst.poses[photo], prediction, worst.success[photo])
