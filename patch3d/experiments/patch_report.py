"""A patch's trials as metrics, report sections and per-trial records."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8

from patch3d.core import plots
from patch3d.core.report import Figure, Findings, Table
from patch3d.core.statistics import format_rate, rate
from patch3d.geometry import Camera, Pose
from patch3d.metrics import mast
from patch3d.poses import AXES, PoseGrid, PoseRange
from patch3d.render import render_patch
from patch3d.sweep import Sweep

_LABELS = {"yaw_deg": "yaw (degrees)", "pitch_deg": "pitch (degrees)", "roll_deg": "roll (degrees)"}
_FEW_PHOTOS = 30


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """A patch on `n` test photos: first at the poses of a one-axis `grid`, then from `trained`."""

    patch: Float[np.ndarray, "ph pw 3"]
    target: int
    class_names: Sequence[str]
    camera: Camera
    side: float
    grid: PoseGrid
    trained: PoseRange
    files: Sequence[Path]
    photos: UInt8[np.ndarray, "n h w 3"]
    poses: Pose
    predictions: Int[np.ndarray, "n trials"]
    without_patch: Int[np.ndarray, " n"]

    def name(self, index: int) -> str:
        return self.class_names[index].partition(",")[0] if index >= 0 else "NaN"


def findings(trials: Trials, losses: Sequence[float], training_photos: int) -> Findings:
    ((axis, values),) = trials.grid.axes.items()
    swept, drawn = np.split(trials.predictions, [len(values)], axis=1)
    curve = [rate(column == trials.target) for column in swept.T]
    score = mast(Sweep(trials.grid, trials.target, swept))
    success, without = rate(drawn == trials.target), rate(trials.without_patch == trials.target)

    label = _LABELS.get(axis, "distance")
    span = f"{label} from {values[0]:g} to {values[-1]:g} at {len(values)} points"
    counts = f"{training_photos:,} for training and {len(swept):,} others for testing"
    warnings = []
    if len(swept) < _FEW_PHOTOS:
        warnings.append(
            f"These figures rest on few photos: only {counts}. "
            "Give --images a folder of a few hundred for figures to rely on."
        )
    if (trials.predictions < 0).any():
        warnings.append("The model returned NaN on some trials, which count as failures.")

    shaded = getattr(trials.trained, axis)
    patch = plots.gallery([[trials.patch]], inches=3)
    plot = plots.rate_curves({"patch": (values, curve)}, label, "success", shaded)
    return Findings(
        title=f"A patch for the class {trials.name(trials.target)!r} under 3D pose",
        metrics={
            "mast": score,
            "success": success,
            "success_without_patch": without,
            "target": trials.target,
            "curve": {"axis": axis, "values": values.tolist(), "success": curve},
        },
        summary={
            "Success over the training range": format_rate(success),
            "Success without the patch": format_rate(without),
            "mAST": f"{score:.3f}, over {span}",
            "Photos": counts,
        },
        sections={
            "The patch": [Figure("patch", "As saved in patch.png.", patch), _renders(trials)],
            "Success against pose": [
                f"A trial succeeds if the top-1 class is the target (index {trials.target}). "
                "Every held-out photo counts, also one that the model gives the target class "
                "without a patch. A patch that faces away is not drawn, and its trial counts.",
                Figure("success", f"Success over {span}, with 95% intervals.", plot),
            ],
            "Training": [
                Figure("loss", "The mean of -log p(target).", plots.loss_curves({"patch": losses}))
            ],
        },
        records={"trials": _records(trials)},
        warnings=warnings,
    )


def _renders(trials: Trials) -> Figure:
    ((_, values),) = trials.grid.axes.items()
    columns = np.unique(np.linspace(0, len(values) - 1, 9)[1:-1].round().astype(int))
    draw, rows, titles = jax.vmap(render_patch, (None, None, 0, None, None)), [], []
    for row, photo in enumerate(trials.photos[:3]):
        poses = jax.tree.map(lambda field, row=row: field[row, columns], trials.poses)
        rows.append(list(draw(trials.patch, photo, poses, trials.camera, trials.side)))
        titles.append(
            [f"{values[c]:.3g}: {trials.name(trials.predictions[row, c])}" for c in columns]
        )
    caption = "Held-out photos along the sweep, each with the model's prediction."
    return Figure("renders", caption, plots.gallery(rows, titles))


def _records(trials: Trials) -> Table:
    rows = [
        (
            str(trials.files[photo]),
            "sweep" if trial < trials.grid.shape[0] else "training range",
            *(getattr(trials.poses, name)[photo, trial] for name in AXES),
            trials.without_patch[photo],
            prediction,
            int(prediction == trials.target),
        )
        for (photo, trial), prediction in np.ndenumerate(trials.predictions)
    ]
    return Table(["file", "set", *AXES, "without_patch", "prediction", "success"], rows)
