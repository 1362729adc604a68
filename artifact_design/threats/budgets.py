"""The settings that size a threat, for an evaluation and for training.

An evaluation owns `--norm`, `--epsilon` and `--area`. A defence owns `--train_norm`,
`--train_epsilon` and `--train_area`, each of which follows the evaluation's unless it is given.
"""

from typing import Any

from artifact_design.threats.norms import NORMS, Norm
from patch3d.core.errors import InputError
from patch3d.core.settings import setting

DEFAULT_EPSILONS = {"linf": 8 / 255, "l2": 0.5}  # RobustBench's, for images of 32 pixels.
_MAX_EPSILON = 10**4


def norm_setting(training: bool = False) -> Any:
    """Declares the field `norm` of an evaluation's settings, or of a defence's."""
    if training:
        meaning = "The norm of the digital attack in training."
        return setting("linf", meaning, choices=tuple(NORMS), own_name="train_norm")
    return setting("linf", "The digital attacks' norm.", choices=tuple(NORMS), evaluation=True)


def epsilon_setting(training: bool = False) -> Any:
    """Declares the field `epsilon`, which stands beside `norm`. `default_epsilon` completes it."""
    if training:
        meaning = "The digital budget in training, on the [0, 1] pixel scale."
        return setting(None, meaning, 0, _MAX_EPSILON, describes="norm", own_name="train_epsilon")
    meaning = "The digital budget, on the [0, 1] pixel scale. Left out: 8/255 for linf, 0.5 for l2."
    return setting(None, meaning, 0, _MAX_EPSILON, describes="norm", evaluation=True)


def area_setting(training: bool = False) -> Any:
    """Declares the field `area` of an evaluation's settings, or of a defence's."""
    if training:
        meaning = "The share of the image under stickers in training."
        return setting(0.05, meaning, 0, 1, own_name="train_area")
    return setting(0.05, "The share of the image under stickers.", 0, 1, evaluation=True)


def default_epsilon(settings: Any) -> None:
    """Gives settings under construction the default budget of their norm, if they have none."""
    if settings.epsilon is None:
        object.__setattr__(settings, "epsilon", DEFAULT_EPSILONS.get(settings.norm))


def digital_threat(norm: str, epsilon: float) -> Norm:
    """The ball of radius `epsilon`, on the [0, 1] pixel scale, in the norm `linf` or `l2`."""
    if not 0 <= epsilon <= _MAX_EPSILON:
        raise InputError(f"epsilon is {epsilon}; give a value from 0 to {_MAX_EPSILON}")
    if norm == "linf" and epsilon > 1:
        raise InputError(f"epsilon is {epsilon:g}; give it on the [0, 1] scale, as in 8/255")
    return NORMS[norm](epsilon)
