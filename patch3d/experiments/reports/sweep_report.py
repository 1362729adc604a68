"""The figures and words that every report gives for sweeps that share a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from patch3d.evaluation.metrics import mast, mast_interval, reach
from patch3d.evaluation.sweep import Sweep
from patch3d.experiments.shared.paper_studies import LABELS
from patch3d.goals import Goal
from patch3d.rendering.poses import PoseGrid, PoseRange
from patch3d.reporting import plots

LEVELS = (0.9, 0.5, 0.1)


def criterion(goal: type[Goal]) -> str:
    """What counts as a success, in sentences."""
    truth = " Its prediction on the photo without the patch stands for the truth."
    return (
        f"A trial succeeds if {goal.success}, and fails otherwise."
        f"{truth if goal.uses_truth else ''} Every held-out photo counts, whatever the model makes "
        "of it without a patch. A patch that faces away is not drawn, and its trial counts."
    )


def scores(sweeps: Sequence[Sweep]) -> dict[str, Any]:
    """mAST with its interval and, along one axis, the reach at each of `LEVELS`."""
    levels = LEVELS if len(sweeps[0].grid.axes) == 1 else ()
    return {
        "mast": mast(sweeps),
        "mast_interval": mast_interval(sweeps),
        "reach": {str(level): reach(sweeps, level) for level in levels},
    }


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


def format_mast(scores: dict[str, Any]) -> str:
    low, high = scores["mast_interval"]
    return f"{scores['mast']:.3f} (95% interval {low:.3f} to {high:.3f})"


def format_reach(ends: tuple[float, float] | None) -> str:
    return "nowhere" if ends is None else f"from {ends[0]:.3g} to {ends[1]:.3g}"
