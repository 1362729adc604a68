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
    low, high = interval(trials.reshape(len(trials), -1).mean(1), trials.size)
    p = float(trials.mean())
    return Rate(
        value=p, count=int(trials.sum()), total=trials.size, low=min(low, p), high=max(high, p)
    )


def interval(shares: np.ndarray, trials: int) -> tuple[float, float]:
    """Wilson's interval for the mean of independent units' shares of `trials` trials in all."""
    units, p = len(shares), float(shares.mean())
    n = float(units)
    if trials > units > 1 and 0 < p < 1:
        variance = shares.var(ddof=1) / units
        n = float(np.clip(p * (1 - p) / max(variance, 1e-300), units, trials))
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    spread = _Z * (max(p * (1 - p), 0) / n + _Z**2 / (4 * n**2)) ** 0.5 / (1 + _Z**2 / n)
    return max(centre - spread, 0.0), min(centre + spread, 1.0)


def format_rate(rate: Rate) -> str:
    return (
        f"{rate['value']:.1%} ({rate['count']:,} of {rate['total']:,}; "
        f"95% interval {rate['low']:.1%} to {rate['high']:.1%})"
    )
