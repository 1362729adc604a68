"""The attacker's limits, as settings that evaluations and defences share."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from artifact_design.threats.norms import NORMS, Norm
from patch3d.core.errors import InputError
from patch3d.core.settings import Settings, setting

DEFAULT_EPSILONS = {"linf": 8 / 255, "l2": 0.5}  # RobustBench's, for images of 32 pixels.


@dataclasses.dataclass(frozen=True)
class DigitalBudget(Settings):
    norm: str = setting("linf", "The digital attacks' norm.", choices=tuple(NORMS), evaluation=True)
    epsilon: float = setting(
        None,
        "The digital budget, on the [0, 1] pixel scale. Left out: 8/255 for linf, 0.5 for l2.",
        0,
        10**4,
        evaluation=True,
    )

    def __post_init__(self) -> None:
        if self.epsilon is None:
            object.__setattr__(self, "epsilon", DEFAULT_EPSILONS.get(self.norm))
        super().__post_init__()
        if self.norm == "linf" and self.epsilon > 1:
            raise InputError(
                f"epsilon is {self.epsilon:g}; give it on the [0, 1] scale, as in 8/255"
            )

    def updated(self, values: Mapping[str, Any], training: bool = True) -> Self:
        """A budget in one norm says nothing of another, so a new norm brings its own default."""
        if values.get("norm", self.norm) != self.norm:
            values = {"epsilon": None, **values}
        return super().updated(values, training)

    @property
    def digital_threat(self) -> str:
        size = f"{255 * self.epsilon:.6g}/255" if self.norm == "linf" else f"{self.epsilon:g}"
        return f"{self.norm.capitalize()} {size}"

    @property
    def ball(self) -> Norm:
        return NORMS[self.norm](self.epsilon)


@dataclasses.dataclass(frozen=True)
class PhysicalBudget(Settings):
    area: float = setting(0.05, "The share of the image under stickers.", 0, 1, evaluation=True)
