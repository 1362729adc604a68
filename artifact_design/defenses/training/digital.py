"""What the recipes against small perturbations share: their threat, and their attacker."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks import losses
from artifact_design.attacks.base import Loss, iterate
from artifact_design.attacks.digital.apgd import APGD
from artifact_design.attacks.digital.pgd import PGD
from artifact_design.defenses.training.passes import cross_entropy_gradients
from artifact_design.defenses.training.recipe import Images, TrainingRecipe
from artifact_design.threats.budgets import (
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Threat
from patch3d.victims.classifier import Classifier

PGD_REACH = 2.5  # PGD's steps add up to this many times epsilon (Madry et al., 2018).
_LEAST_VALIDATION_STEP = 0.25  # As a share of epsilon.


@dataclasses.dataclass(frozen=True)
class DigitalRecipe(TrainingRecipe):
    """A recipe against every change of at most `epsilon` in `norm`. Subclasses add the loss."""

    norm: str = norm_setting(training=True)
    epsilon: float = epsilon_setting(training=True)

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)  # Refuses a budget that is off the pixel scale.

    @property
    def ball(self) -> Norm:
        """The threat: the ball of allowed changes around an image."""
        return digital_threat(self.norm, self.epsilon)

    def ball_at(self, share: Array | float) -> Norm:
        """The threat with this share of its budget. A share above 1 gives the whole budget."""
        return dataclasses.replace(self.ball, epsilon=self.epsilon * jnp.minimum(share, 1))

    def threats(self, shape: tuple[int, ...]) -> tuple[Threat, ...]:
        return (self.ball,)

    def validation_attack(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """PGD on the goal's margin, with which SCORE chooses its checkpoint."""
        step_size = max(_LEAST_VALIDATION_STEP, PGD_REACH / steps) * self.epsilon
        return pgd_images(
            self.ball, classifier, examples, steps=steps, step_size=step_size, loss=losses.margin
        )

    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The gradient at APGD-CE's best point.

        The perturbation is added to the image and clipped, so values at 0 or 1 have no gradient.
        """
        queries = steps + 1  # The point after the last step is asked about too.
        points = iterate(APGD(self.ball, steps), classifier, examples, queries).best.point
        gradients = cross_entropy_gradients(classifier, points, examples)
        return gradients * ((points > 0) & (points < 1))


def pgd_images(
    threat: Threat,
    classifier: Classifier,
    examples: Example,
    *,
    steps: int,
    step_size: Array | float,
    loss: Loss = losses.cross_entropy,
) -> Images:
    """The images after all of PGD's steps, whether or not an earlier step met the goal."""
    return iterate(PGD(threat, steps, step_size, loss), classifier, examples, steps).point
