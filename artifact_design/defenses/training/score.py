"""SCORE: TRADES with squared errors between probabilities (Pang et al., 2022)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.defenses.training.digital import PGD_REACH, DigitalRecipe, pgd_images
from artifact_design.defenses.training.passes import frozen_classifier, training_logits
from artifact_design.defenses.training.recipe import Batch, Retention, Statistics
from artifact_design.defenses.training.schedules import warmup_steps
from artifact_design.threats.threat import Example
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec

_RETENTION = 0.995  # Of the weights' running average, once it has settled.


@dataclasses.dataclass(frozen=True)
class SCOREDefense(DigitalRecipe):
    """Minimises |p - y|^2 + beta |q - p|^2, and keeps a running average of the weights.

    Here y is the one-hot label, p the probabilities on the clean image, and q those on the image
    that PGD has moved so as to maximise |q - p|^2.
    """

    attack_steps: int = setting(10, "Steps of the attack on each training batch.", 1, 1000)
    beta: float = setting(4.0, "The weight of the robustness term in the loss.", 0, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        classifier = frozen_classifier(spec, variables)
        reference = jax.nn.softmax(classifier.outputs(batch.images))
        attacked_images = pgd_images(
            self.ball,
            classifier,
            batch.examples._replace(reference=reference),
            steps=self.attack_steps,
            step_size=PGD_REACH * self.epsilon / self.attack_steps,
            loss=_squared_change,
        )
        logits, statistics = training_logits(spec, variables, batch.images, attacked_images)
        clean, attacked = map(jax.nn.softmax, logits)
        truth = jax.nn.one_hot(batch.labels, clean.shape[-1])
        errors = (clean - truth) ** 2 + self.beta * (attacked - clean) ** 2
        return errors.sum(-1).mean(), statistics

    def retention(self, step: Array, steps: int) -> Retention:
        """Averaging begins after the warm-up. The batch norms' statistics are not averaged."""
        averaged_steps = step - warmup_steps(steps)
        growing = (1 + averaged_steps) / (10 + averaged_steps)
        kept = jnp.where(averaged_steps < 0, 0, jnp.minimum(_RETENTION, growing))
        return Retention(params=kept, batch_stats=jnp.zeros_like(kept))


def _squared_change(logits: Array, example: Example) -> Array:
    """The squared distance from the clean image's probabilities, which are the `reference`."""
    return ((jax.nn.softmax(logits) - example.reference) ** 2).sum()
