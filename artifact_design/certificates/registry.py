"""The certifiers. To add one, write a `Certifier` in a new file, and list it in `CERTIFIERS`."""

from typing import Any

from artifact_design.certificates.certifier import Certifier
from artifact_design.certificates.intervals import IntervalBounds
from patch3d.goals import Goal, Imitate, Misclassify

CERTIFIERS: dict[str, Certifier] = {
    "interval_bounds": IntervalBounds(),
}
"""Where several cover a model and a threat, the first is used."""

# A certificate shows that the prediction stays correct. Another goal may be met all the same.
_GOALS_THAT_NEED_A_WRONG_PREDICTION = (Misclassify, Imitate)


def certifier_for(victim: Any, threat: Any, goal: Goal = Misclassify()) -> Certifier | None:
    """A certifier whose proofs rule out `goal` for this victim and threat, if there is one."""
    if type(goal) not in _GOALS_THAT_NEED_A_WRONG_PREDICTION:
        return None
    covering = (certifier for certifier in CERTIFIERS.values() if certifier.covers(victim, threat))
    return next(covering, None)
