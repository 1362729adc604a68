"""Rates with confidence intervals."""

from statistics import NormalDist
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

_Z = NormalDist().inv_cdf(0.975)


class Rate(TypedDict):
    """`count` of `total`, with a 95% interval from `low` to `high`."""

    value: float
    count: int
    total: int
    low: float
    high: float


def rate(outcomes: ArrayLike) -> Rate:
    """The share of true outcomes, with Wilson's interval.

    Entries along the first axis are independent units, such as photos. Any
    further axes are repeated trials on one unit, which count for less the more
    they agree (Kish's effective sample size).
    """
    trials = np.asarray(outcomes, bool)
    if trials.ndim == 0 or trials.size == 0:
        raise ValueError(f"got outcomes of shape {trials.shape}; a rate needs at least one")
    units, p = len(trials), float(trials.mean())
    n = float(units)
    if trials.size > units > 1 and 0 < p < 1:
        variance = trials.reshape(units, -1).mean(1).var(ddof=1) / units
        n = float(np.clip(p * (1 - p) / max(variance, 1e-300), units, trials.size))
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    spread = _Z * (p * (1 - p) / n + _Z**2 / (4 * n**2)) ** 0.5 / (1 + _Z**2 / n)
    low, high = min(max(centre - spread, 0.0), p), max(min(centre + spread, 1.0), p)
    return Rate(value=p, count=int(trials.sum()), total=trials.size, low=low, high=high)


def format_rate(rate: Rate) -> str:
    return (
        f"{rate['value']:.1%} ({rate['count']:,} of {rate['total']:,}; "
        f"95% interval {rate['low']:.1%} to {rate['high']:.1%})"
    )
