"""Adversarial training on PGD's examples (Madry et al., 2018)."""

import dataclasses
from typing import Any

from jaxtyping import Array

from artifact_design.attacks.losses import cross_entropy
from artifact_design.defenses.training.base import Batch, cross_entropy_on, victim
from artifact_design.defenses.training.digital import DigitalDefense, ascend
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

_RAMP = 0.2  # The budget grows from zero over this share of training, for a stable start.


@dataclasses.dataclass(frozen=True)
class PGDDefense(DigitalDefense):
    """The attack's steps add up to 2.5 epsilon, as Madry's do."""

    attack_steps: int = setting(10, "PGD steps on each training batch.", 1, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        images = self.training_images(victim(spec, variables), batch)
        return cross_entropy_on(spec, variables, images, batch.labels)

    def training_images(self, classifier: Classifier, batch: Batch) -> Array:
        ball, steps = self.ball_at(batch.progress / _RAMP), self.attack_steps
        size = 2.5 * ball.epsilon / steps
        return ascend(ball, classifier, batch.examples, steps, size, cross_entropy)
