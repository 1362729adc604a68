"""Rates with confidence intervals."""

from statistics import NormalDist
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from patch3d.core.errors import InputError

_Z = NormalDist().inv_cdf(0.975)


class Rate(TypedDict):
    """`count` of `total`, with a 95% interval from `low` to `high`."""

    value: float
    count: int
    total: int
    low: float
    high: float


def rate(outcomes: ArrayLike, groups: ArrayLike | None = None) -> Rate:
    """The share of true outcomes, with Wilson's interval.

    Entries along the first axis are independent units, such as photos. Any
    further axes are repeated trials on one unit, which count for less the more
    they agree (Kish's effective sample size).

    With `groups`, such as each image's scene, the groups are the units instead.
    They may be few, so their number widens the interval as in Student's t
    (Korn and Graubard, 1998).
    """
    trials = np.asarray(outcomes, bool)
    if trials.ndim == 0 or trials.size == 0:
        raise InputError(f"got outcomes of shape {trials.shape}; a rate needs at least one")
    p = float(trials.mean())
    shares = trials.reshape(len(trials), -1).mean(1)
    if groups is None:
        low, high = interval(shares, trials.size)
    else:
        low, high = grouped_interval(shares, groups, trials.size)
    return Rate(
        value=p, count=int(trials.sum()), total=trials.size, low=min(low, p), high=max(high, p)
    )


def interval(shares: np.ndarray, trials: int) -> tuple[float, float]:
    """Wilson's interval for the mean of independent units' shares of `trials` trials in all."""
    units = len(shares)
    p = float(shares.mean())
    if not (trials > units > 1 and 0 < p < 1):  # Nothing shows how far a unit's trials agree.
        return _wilson(p, units)
    return _wilson(p, _effective(p, shares.var(ddof=1) / units, least=units, most=trials))


def grouped_interval(shares: np.ndarray, groups: ArrayLike, trials: int) -> tuple[float, float]:
    """As `interval`, where only shares of different `groups` are independent."""
    from scipy.special import stdtrit  # Slow to import.

    p = float(shares.mean())
    _, members = np.unique(groups, return_inverse=True)
    excess = np.bincount(members, shares - p) / len(shares)
    units = len(excess)
    if units == 1:
        return _wilson(p, 1)
    variance = (excess**2).sum() * units / (units - 1)
    effective = _effective(p, variance, units, trials) if 0 < p < 1 else trials
    return _wilson(p, effective * (_Z / stdtrit(units - 1, 0.975)) ** 2)


def _effective(p: float, variance: float, least: int, most: int) -> float:
    """How many independent trials would give a share `p` this variance."""
    return float(np.clip(p * (1 - p) / max(variance, 1e-300), least, most))


def _wilson(p: float, n: float) -> tuple[float, float]:
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    spread = _Z * (max(p * (1 - p), 0) / n + _Z**2 / (4 * n**2)) ** 0.5 / (1 + _Z**2 / n)
    return float(max(centre - spread, 0)), float(min(centre + spread, 1))


def format_rate(rate: Rate) -> str:
    """As in "50.0% (5 of 10; 95% interval 23.7% to 76.3%)"."""
    return (
        f"{rate['value']:.1%} ({rate['count']:,} of {rate['total']:,}; "
        f"95% interval {rate['low']:.1%} to {rate['high']:.1%})"
    )
