"""An evaluation's curves against budget, and making them agree with its main figure."""

from collections.abc import Sequence

import numpy as np

from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.result import AttackResult
from artifact_design.threats.kinds import NORM_BALL

_SAME_BUDGET = 1e-9


def curve_configs(config: AttackConfig, has_palette: bool) -> dict[str, AttackConfig]:
    """The attacks of each curve, by its name: each on its own, or those of a threat together."""
    by_threat = config.by_threat(has_palette)
    if config.order == "independent":
        groups = [[name] for name in config.given]
    elif len(by_threat) == 1 or NORM_BALL in by_threat:
        groups = [list(config.attacks)]
    else:
        groups = [[attack.name for attack in attacks] for attacks in by_threat.values()]
    return {",".join(names): config.updated({"attacks": names}) for names in groups}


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
    main_budget = getattr(config, config.budget_name)
    points = dict(zip(budgets, curve.survived.values(), strict=True))
    within_main = [budget for budget in budgets if budget <= main_budget + _SAME_BUDGET]
    if within_main:
        _take_successes(result, curve, config, survived=points[within_main[-1]])
    survived_main = np.all([result.survived[name] for name in config.names], 0)
    for budget, survived in points.items():
        if budget >= main_budget - _SAME_BUDGET:
            survived &= survived_main


def _take_successes(
    result: AttackResult, curve: AttackResult, config: AttackConfig, survived: np.ndarray
) -> None:
    """Counts in `result` the images that the curve broke, which are those not `survived`."""
    (threat,) = curve.by_threat
    if config.order == "cumulative" or len(config.names) == 1:
        result.survived[config.names[-1]] &= survived
    result.by_threat[threat] &= survived
    attacks = ",".join(config.attacks)
    for image in np.flatnonzero(result.robust & ~survived):
        result.adversarial[image : image + 1] = curve.adversarial[image : image + 1]
        result.predictions[image] = curve.predictions[image]
        result.broken_by[image] = f"{attacks} at {float(curve.broken_by[image]):g}"
        result.robust[image] = False
