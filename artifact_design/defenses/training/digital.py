"""What the defences against small perturbations share: their attacker."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks import losses
from artifact_design.attacks.base import Loss, iterate
from artifact_design.attacks.digital.apgd import APGD
from artifact_design.attacks.digital.pgd import PGD
from artifact_design.defenses.training.base import Defense, slopes_at
from artifact_design.threats.budgets import (
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class DigitalDefense(Defense):
    norm: str = norm_setting(training=True)
    epsilon: float = epsilon_setting(training=True)

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)

    @property
    def ball(self) -> Norm:
        """The digital threat."""
        return digital_threat(self.norm, self.epsilon)

    def attacked(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        """PGD on the margin, as SCORE chooses its checkpoint."""
        size = max(0.25, 2.5 / steps) * self.epsilon
        return ascend(self.ball, classifier, examples, steps, size, losses.margin)

    def slopes(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        """At APGD-CE's best point. Its change is added and clipped, so values at 0 or 1 stay."""
        points = iterate(APGD(self.ball, steps), classifier, examples, steps + 1).best.point
        return slopes_at(classifier, points, examples) * ((points > 0) & (points < 1))

    def ball_at(self, share: Array) -> Norm:
        """The threat with this share of its budget, up to all of it."""
        return dataclasses.replace(self.ball, epsilon=self.epsilon * jnp.minimum(share, 1))


def ascend(
    threat: Any, classifier: Classifier, examples: Example, steps: int, size: Any, loss: Loss
) -> Array:
    """PGD's last point."""
    return iterate(PGD(threat, steps, size, loss), classifier, examples, steps).point
