"""Mean attack success over transformations (pose paper, Section 2.1)."""

from collections.abc import Sequence

import numpy as np

from patch3d.sweep import Sweep


def mast(sweeps: Sweep | Sequence[Sweep]) -> float:
    """Success averaged over the swept range by the trapezoid rule, then over the sweeps given.

    The score depends on the range and the grid, so report both beside it.
    """
    scores = []
    for sweep in [sweeps] if isinstance(sweeps, Sweep) else sweeps:
        success = sweep.success
        for values in sweep.grid.axes.values():
            if len(values) == 1:
                success = success[0]
            else:
                success = np.trapezoid(success, values, axis=0) / (values[-1] - values[0])
        scores.append(float(success))
    if not scores:
        raise ValueError("got no sweeps; give one for each target")
    return float(np.mean(scores))
