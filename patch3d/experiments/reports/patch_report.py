"""A patch's trials as metrics, report sections and per-trial records."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from patch3d.core.statistics import format_rate, rate
from patch3d.evaluation.sweep import Sweep, success_rates
from patch3d.evaluation.trials import trial_backdrops
from patch3d.evaluation.worst_case import WorstCase
from patch3d.experiments.reports import sweep_report
from patch3d.experiments.reports.effects import HEADINGS, effects
from patch3d.experiments.shared.paper_studies import LABELS
from patch3d.rendering.geometry import Pose
from patch3d.rendering.poses import AXES, PoseGrid, PoseRange
from patch3d.rendering.render import Rig, render_patch
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Findings, Table, contact_sheet
from patch3d.victims.classifier import Classifier

_FRAMES = 40


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """A patch on `n` test photos: first at the poses of `grid`, then at some from `trained`."""

    key: PRNGKeyArray
    patch: Float[np.ndarray, "ph pw channels"]
    patch_file: str
    target: int
    classifier: Classifier
    rig: Rig
    in_metres: bool
    grid: PoseGrid
    trained: PoseRange
    files: Sequence[Path]
    photos: Any
    poses: Pose
    predictions: Int[np.ndarray, "n trials"]
    without_patch: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"] | None
    worst: WorstCase | None

    def label(self, axis: str) -> str:
        return LABELS[axis] + (" (m)" if self.in_metres and axis in "xyz" else "")

    def pictures(self, photo: int, poses: Pose) -> np.ndarray:
        """What the model saw of one photo at each pose."""
        rows = np.array([photo])
        backdrop = trial_backdrops(self.key, self.rig, self.photos[rows], rows)
        return np.asarray(
            self.rig.pictures(self.patch, backdrop, np.zeros(len(poses.z), int), poses)
        )

    def at(self, photo: int, columns: np.ndarray) -> Pose:
        return jax.tree.map(lambda field: field[photo, columns], self.poses)


def findings(trials: Trials, counts: str, warnings: list[str]) -> Findings:
    swept, drawn = np.split(trials.predictions, [math.prod(trials.grid.shape)], axis=1)
    sweep = Sweep(trials.grid, trials.target, swept.reshape(-1, *trials.grid.shape))
    scores, name = sweep_report.scores([sweep]), trials.classifier.short_name(trials.target)
    side_effects = effects(drawn, trials.without_patch, trials.labels)
    footprints = [_footprint(trials, z) for z in dict.fromkeys(trials.trained.z)]
    metrics: dict[str, Any] = scores | {
        "success": rate(drawn == trials.target),
        "success_without_patch": rate(trials.without_patch == trials.target),
        **side_effects,
        "target": trials.target,
        "size": footprints,
    }
    summary = {
        "Success over the range of poses": format_rate(metrics["success"]),
        "Success without the patch": format_rate(metrics["success_without_patch"]),
        **{HEADINGS[effect]: format_rate(share) for effect, share in side_effects.items()},
        "mAST": f"{sweep_report.format_mast(scores)}, over {sweep_report.span(trials.grid)}",
    }
    axes = trials.grid.axes
    if len(axes) == 1:
        ((axis, values),) = axes.items()
        metrics["curve"] = {
            "axis": axis,
            "values": values.tolist(),
            "success": success_rates([sweep]),
        }
        summary["Success of at least 50%"] = (
            f"{trials.label(axis)} {sweep_report.format_reach(scores['reach']['0.5'])}"
        )
        panel = plots.Panel(
            {name: (values, metrics["curve"]["success"])}, "", getattr(trials.trained, axis)
        )
        png = plots.rate_curves([[panel]], trials.label(axis), "success")
        caption = "Success with 95% intervals. The range of poses is shaded."
        figures = [Figure("success", caption, png), _animation(trials, axis, values)]
    else:
        metrics["heatmap"] = {
            "axes": {a: v.tolist() for a, v in axes.items()},
            "success": sweep.success.tolist(),
        }
        png = plots.heatmaps(
            [[sweep_report.heatmap([sweep], trials.trained)]], *map(trials.label, axes)
        )
        figures = [Figure("success", "Success. The box is the range of poses.", png)]
    patch = plots.gallery([[trials.patch]], inches=3)
    sections: dict[str, Sequence[Block]] = {
        "What the model received": [contact_sheet(trials.photos, trials.files)],
        "The patch": [
            Figure("patch", f"As read from {trials.patch_file}.", patch),
            _renders(trials),
        ],
        "Success against pose": [
            f"The target is class {trials.target}. {sweep_report.CRITERION}",
            *figures,
        ],
    }
    if trials.worst is not None:
        metrics["worst_case_success"] = rate(trials.worst.success)
        summary["Success at each photo's worst pose"] = format_rate(metrics["worst_case_success"])
        sections["The worst poses"] = _worst(trials, trials.worst)
    return Findings(
        title=f"A patch for the class {name!r} under 3D pose",
        metrics=metrics,
        summary=summary | {"Size": _size(trials, footprints), "Photos": counts},
        sections=sections,
        records={
            "trials": Table(
                ["file", "set", *AXES, "without_patch", "prediction", "success", "label"],
                _records(trials),
            )
        },
        warnings=warnings,
    )


def _footprint(trials: Trials, z: float) -> dict[str, float]:
    """What is drawn of the patch at distance `z`, with the other axes at their ranges' middles.

    `area` is a share of the image, in which each pixel counts by the patch's opacity there.
    """
    middles = {axis: sum(ends or ()) / 2 for axis, ends in trials.trained.values().items()}
    white = trials.patch.copy()
    white[..., :3] = 1
    black = np.zeros(trials.photos.shape[1:], np.float32)
    picture = render_patch(
        white, black, Pose(**middles | {"z": z}), trials.rig.camera, trials.rig.side
    )
    opacity = np.asarray(picture, float)[..., 0]
    densest = opacity.max() or 1
    return {
        "z": z,
        "width_px": round(float(opacity.max(0).sum() / densest), 1),
        "height_px": round(float(opacity.max(1).sum() / densest), 1),
        "area": round(float(opacity.mean()), 6),
    }


def _size(trials: Trials, footprints: Sequence[dict[str, float]]) -> str:
    side = f"{1000 * trials.rig.side:g} mm" if trials.in_metres else f"side {trials.rig.side:g}"
    unit = " m" if trials.in_metres else ""
    drawn = " and ".join(
        "{width_px:.0f} x {height_px:.0f} px ({area:.1%} of the image) at {z:g}".format(**each)
        + unit
        for each in footprints
    )
    return f"{side}; in the middle of its other ranges, {drawn}"


def _spread(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def _renders(trials: Trials) -> Figure:
    columns, rows, titles = _spread(math.prod(trials.grid.shape), 7), [], []
    for photo in range(min(len(trials.photos), 3)):
        poses = trials.at(photo, columns)
        rows.append(list(trials.pictures(photo, poses)))
        where = zip(*(getattr(poses, axis) for axis in trials.grid.axes), strict=True)
        names = map(trials.classifier.short_name, trials.predictions[photo, columns])
        titles.append(
            [
                ", ".join(f"{v:.3g}" for v in at) + f": {n}"
                for at, n in zip(where, names, strict=True)
            ]
        )
    caption = "Held-out photos along the sweep, each with the model's prediction."
    return Figure("renders", caption, plots.gallery(rows, titles))


def _animation(trials: Trials, axis: str, values: np.ndarray) -> Figure:
    columns = _spread(len(values), _FRAMES)[:: -1 if axis == "z" else 1]  # A camera approaches.
    found = trials.predictions[0, columns]
    captions = [
        f"{trials.label(axis)} {value:.3g}: {trials.classifier.short_name(prediction)}"
        for value, prediction in zip(values[columns], found, strict=True)
    ]
    png = plots.animation(
        list(trials.pictures(0, trials.at(0, columns))), captions, list(found == trials.target)
    )
    return Figure("animation", "The first photo along the sweep; red where the patch wins.", png)


def _worst(trials: Trials, worst: WorstCase) -> list[Block]:
    photos = np.argsort(worst.margins)[:7]
    pictures = [
        trials.pictures(p, jax.tree.map(lambda field, p=p: field[[p]], worst.poses))[0]
        for p in photos
    ]
    titles = [list(map(trials.classifier.short_name, worst.predictions[photos]))]
    return [
        "For each photo, a search within the range of poses lowered the target's margin. The "
        "worst pose is the worst of that search and of all other trials within the range. A longer "
        "search may find more failures. The poses are in trials.csv.",
        Figure(
            "worst", "The lowest margins, with the predictions.", plots.gallery([pictures], titles)
        ),
    ]


def _records(trials: Trials) -> Iterator[tuple[Any, ...]]:
    def row(photo: int, kind: str, poses: Pose, at: Any, prediction: int) -> tuple[Any, ...]:
        pose = (getattr(poses, name)[at] for name in AXES)
        outcome = (trials.without_patch[photo], prediction, int(prediction == trials.target))
        label = "" if trials.labels is None else trials.labels[photo]
        return str(trials.files[photo]), kind, *pose, *outcome, label

    swept = math.prod(trials.grid.shape)
    for at, prediction in np.ndenumerate(trials.predictions):
        yield row(
            at[0], "sweep" if at[1] < swept else "training range", trials.poses, at, prediction
        )
    if trials.worst is not None:
        for photo, prediction in enumerate(trials.worst.predictions):
            yield row(photo, "worst case", trials.worst.poses, photo, prediction)
