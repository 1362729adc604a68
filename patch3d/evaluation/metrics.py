"""Mean attack success over transformations (pose paper, Section 2.1), reach, and gain."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float

from patch3d.core.errors import InputError
from patch3d.core.statistics import interval, rate
from patch3d.evaluation.sweep import Sweep


class Gain(TypedDict):
    """One rate minus another, with a 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float


def mast(sweeps: Sweep | Sequence[Sweep]) -> float:
    """Computes mAST, the mean attack success over transformations (pose paper, Section 2.1).

    Success is averaged over the swept range by the trapezoid rule. The score depends on the range
    and on the grid, so report both beside it.

    Args:
        sweeps: One sweep, or several to average over, such as one for each target.

    Returns:
        A number in [0, 1].
    """
    return float(np.mean([mast_by_image(sweep).mean() for sweep in _listed(sweeps)]))


def mast_interval(sweeps: Sweep | Sequence[Sweep]) -> tuple[float, float]:
    """Gives a 95% interval for `mast` over the draw of images.

    Args:
        sweeps: One sweep, or several on the same images.

    Returns:
        The lower and the upper end. They allow for the trials on one image being alike.
    """
    listed = _listed(sweeps)
    scores = np.mean([mast_by_image(sweep) for sweep in listed], 0)
    return interval(scores, sum(sweep.verdicts.size for sweep in listed))


def mast_by_image(sweep: Sweep) -> Float[np.ndarray, " n"]:
    """Each image's success, averaged over the swept range by the trapezoid rule."""
    success = sweep.verdicts.astype(float)
    for values in sweep.grid.axes.values():
        if len(values) == 1:
            success = success[:, 0]
        else:
            success = np.trapezoid(success, values, axis=1) / (values[-1] - values[0])
    return success


def reach(sweeps: Sweep | Sequence[Sweep], level: float = 0.5) -> tuple[float, float] | None:
    """Finds where success first falls below a level on each side of its peak.

    Args:
        sweeps: One sweep along one axis, or several on the same grid to average over.
        level: A share of the images, in [0, 1].

    Returns:
        The two ends in the axis's unit, or None if success never reaches `level`. The ends are
        interpolated between the grid's points, and stop at its first and last.
    """
    listed = _listed(sweeps)
    axes = listed[0].grid.axes
    if len(axes) != 1:
        raise InputError(f"the grid has the axes {list(axes)}; give a sweep along one axis")
    (values,) = axes.values()
    success = np.mean([sweep.success for sweep in listed], 0)
    if success.max() < level:
        return None
    peaks = np.flatnonzero(success == success.max())
    peak = int(peaks[len(peaks) // 2])

    def end(direction: int) -> float:
        positions = values[peak::direction]
        shares = success[peak::direction]
        if (shares >= level).all():
            return float(positions[-1])
        first_below = int(np.argmax(shares < level))
        crossing = [first_below, first_below - 1]
        return float(np.interp(level, shares[crossing], positions[crossing]))

    return end(-1), end(1)


def paired_gain(
    verdicts: Bool[np.ndarray, "n trials"], control: Bool[np.ndarray, "n trials"]
) -> Gain:
    """How much more often trials succeed than a control's trials on the same `n` photos.

    The interval combines the two rates' own as the variance of a difference combines two
    deviations a and b: a² + b² - 2 r a b, where r is their correlation over the photos. Unlike
    Student's interval, it keeps its width when every photo gains alike.
    """
    ours = rate(verdicts)
    theirs = rate(control)
    shares = np.stack([verdicts.mean(1), control.mean(1)])
    both_vary = np.ptp(shares, axis=1).all()
    # Few photos often agree perfectly by chance, so the estimate is shrunk towards none.
    shrinkage = max(len(verdicts) - 2, 0) / (len(verdicts) + 2)
    correlation = shrinkage * np.corrcoef(shares)[0, 1] if both_vary else 0

    def combined(a: float, b: float) -> float:
        return math.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0))

    value = ours["value"] - theirs["value"]
    below = combined(ours["value"] - ours["low"], theirs["high"] - theirs["value"])
    above = combined(ours["high"] - ours["value"], theirs["value"] - theirs["low"])
    return Gain(value=value, low=max(value - below, -1.0), high=min(value + above, 1.0))


def _listed(sweeps: Sweep | Sequence[Sweep]) -> Sequence[Sweep]:
    if isinstance(sweeps, Sweep):
        return [sweeps]
    if not sweeps:
        raise InputError("got no sweeps; give one for each target")
    return sweeps
