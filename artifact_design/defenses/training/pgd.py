"""Adversarial training on PGD's examples (Madry et al., 2018)."""

import dataclasses

from jaxtyping import Array

from artifact_design.defenses.training.digital import PGD_REACH, DigitalRecipe, pgd_images
from artifact_design.defenses.training.passes import cross_entropy_on, frozen_classifier
from artifact_design.defenses.training.recipe import Batch, Images, Statistics
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

_RAMP = 0.2  # The budget grows from zero over this share of training, for a stable start.


@dataclasses.dataclass(frozen=True)
class PGDDefense(DigitalRecipe):
    """Cross-entropy on images attacked by projected gradient descent (PGD).

    The attack's steps add up to 2.5 times `epsilon`, which is on the [0, 1] pixel scale.
    """

    attack_steps: int = setting(10, "Steps of the attack on each training batch.", 1, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        images = self.training_images(frozen_classifier(spec, variables), batch)
        return cross_entropy_on(spec, variables, images, batch.labels)

    def training_images(self, classifier: Classifier, batch: Batch) -> Images:
        """The batch's images, attacked within the budget that training has reached."""
        ball = self.ball_at(batch.progress / _RAMP)
        step_size = PGD_REACH * ball.epsilon / self.attack_steps
        return pgd_images(
            ball, classifier, batch.examples, steps=self.attack_steps, step_size=step_size
        )
