"""Adversarial training on PGD's examples (Madry et al., 2018)."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Example, iterate
from artifact_design.attacks.budget import DigitalBudget
from artifact_design.attacks.pgd import PGD
from artifact_design.defenses.base import Defense
from patch3d.core.classifier import Classifier
from patch3d.core.settings import setting

_RAMP = 0.2  # The budget grows from zero over this share of training, for a stable start.


@dataclasses.dataclass(frozen=True)
class PGDDefense(Defense, DigitalBudget):
    """The attack's steps add up to 2.5 epsilon, as Madry's do."""

    attack_steps: int = setting(10, "PGD steps on each training batch.", 1, 1000)

    def attack(self, classifier: Classifier, examples: Example, progress: Array) -> Array:
        epsilon = self.epsilon * jnp.minimum(progress / _RAMP, 1)
        ball = dataclasses.replace(self.ball, epsilon=epsilon)
        attack = PGD(ball, self.attack_steps, 2.5 * epsilon / self.attack_steps)
        return iterate(attack, classifier, examples, self.attack_steps).point
