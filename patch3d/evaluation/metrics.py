"""Mean attack success over transformations (pose paper, Section 2.1), and a patch's reach."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from patch3d.core.errors import InputError
from patch3d.core.statistics import interval
from patch3d.evaluation.sweep import Sweep

Sweeps = Sweep | Sequence[Sweep]


def mast(sweeps: Sweeps) -> float:
    """Success averaged over the swept range by the trapezoid rule, then over the sweeps given.

    The score depends on the range and the grid, so report both beside it.
    """
    return float(np.mean([_by_image(sweep).mean() for sweep in _listed(sweeps)]))


def mast_interval(sweeps: Sweeps) -> tuple[float, float]:
    """A 95% interval for `mast` over the draw of images, which the sweeps must share."""
    listed = _listed(sweeps)
    scores = np.mean([_by_image(sweep) for sweep in listed], 0)
    return interval(scores, sum(sweep.predictions.size for sweep in listed))


def reach(sweeps: Sweeps, level: float = 0.5) -> tuple[float, float] | None:
    """Where mean success first falls below `level` on each side of its peak, along one axis.

    The ends are interpolated between grid points, and stop at the grid's own.
    None if success never reaches `level`.
    """
    listed = _listed(sweeps)
    if len(listed[0].grid.axes) != 1:
        raise InputError(f"the grid has the axes {list(listed[0].grid.axes)}; give one with one")
    (values,), success = listed[0].grid.axes.values(), np.mean([s.success for s in listed], 0)
    if success.max() < level:
        return None
    peaks = np.flatnonzero(success == success.max())
    peak = int(peaks[len(peaks) // 2])

    def end(direction: int) -> float:
        x, y = values[peak::direction], success[peak::direction]
        below = int(np.argmax(y < level))
        pair = [below, below - 1]
        return float(np.interp(level, y[pair], x[pair]) if below else x[-1])

    return end(-1), end(1)


def _listed(sweeps: Sweeps) -> Sequence[Sweep]:
    if not isinstance(sweeps, Sweep) and not sweeps:
        raise InputError("got no sweeps; give one for each target")
    return [sweeps] if isinstance(sweeps, Sweep) else sweeps


def _by_image(sweep: Sweep) -> Float[np.ndarray, " n"]:
    success = (sweep.predictions == sweep.target).astype(float)
    for values in sweep.grid.axes.values():
        if len(values) == 1:
            success = success[:, 0]
        else:
            success = np.trapezoid(success, values, axis=1) / (values[-1] - values[0])
    return success
