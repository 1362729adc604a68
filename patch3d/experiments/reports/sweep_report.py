"""The figures and words that every report gives for sweeps that share a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from patch3d.evaluation.metrics import mast, mast_interval, reach
from patch3d.evaluation.sweep import Sweep
from patch3d.experiments.shared.paper_studies import LABELS
from patch3d.rendering.poses import PoseGrid, PoseRange
from patch3d.reporting import plots

LEVELS = (0.9, 0.5, 0.1)
CRITERION = (
    "A trial succeeds if the top-1 class is the target; any other error is a failure. Every "
    "held-out photo counts, also one that the model gives the target class without a patch. "
    "A patch that faces away is not drawn, and its trial counts."
)


def scores(sweeps: Sequence[Sweep]) -> dict[str, Any]:
    found = {"mast": mast(sweeps), "mast_interval": mast_interval(sweeps)}
    one_axis = len(sweeps[0].grid.axes) == 1
    return found | {"reach": {str(level): reach(sweeps, level) for level in LEVELS if one_axis}}


def heatmap(sweeps: Sequence[Sweep], trained: PoseRange, title: str = "") -> plots.Heatmap:
    (across, x), (down, y) = sweeps[0].grid.axes.items()
    box = getattr(trained, across), getattr(trained, down)
    success = np.mean([sweep.success for sweep in sweeps], 0)
    return plots.Heatmap(x, y, success, title, box if all(box) else None)


def span(grid: PoseGrid) -> str:
    return " and ".join(
        f"{LABELS[axis]} from {values[0]:g} to {values[-1]:g} at {len(values)} points"
        for axis, values in grid.axes.items()
    )


def format_mast(found: dict[str, Any]) -> str:
    return "{:.3f} (95% interval {:.3f} to {:.3f})".format(found["mast"], *found["mast_interval"])


def format_reach(ends: tuple[float, float] | None) -> str:
    return "nowhere" if ends is None else f"from {ends[0]:.3g} to {ends[1]:.3g}"
