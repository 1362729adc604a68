"""Making an evaluation and its curves agree: each figure is the worst case of all that ran."""

from collections.abc import Sequence

import numpy as np

from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.worst_case import AttackResult

_SAME_BUDGET = 1e-9


def reconcile(
    result: AttackResult,
    curve: AttackResult,
    config: AttackConfig,
    budgets: Sequence[float],
) -> None:
    """Changes both in place, since an image that fell at one budget also falls at any larger.

    Args:
        result: The main evaluation, at `config`'s budget.
        curve: The result of `config`'s attacks, all of one threat, at each of `budgets` in turn.
        config: Its attacks are some or all of the main evaluation's.
        budgets: Increasing.
    """
    (threat,) = curve.by_threat
    budget = getattr(config, config.budget_name)
    points = list(zip(budgets, curve.survived.values(), strict=True))
    within = [survived for at, survived in points if at <= budget + _SAME_BUDGET]
    if within:
        survived = within[-1]
        if config.order == "cumulative" or len(config.names) == 1:
            result.survived[config.names[-1]] &= survived
        result.by_threat[threat] &= survived
        for image in np.flatnonzero(result.robust & ~survived):
            result.adversarial[image : image + 1] = curve.adversarial[image : image + 1]
            result.predictions[image] = curve.predictions[image]
            attacks = ",".join(config.attacks)
            result.broken_by[image] = f"{attacks} at {float(curve.broken_by[image]):g}"
            result.robust[image] = False
    for at, survived in points:
        if at >= budget - _SAME_BUDGET:
            survived &= np.all([result.survived[name] for name in config.names], 0)
