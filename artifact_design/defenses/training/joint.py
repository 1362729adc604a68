"""Training against the digital and the physical attacker at once (Tramer and Boneh, 2019)."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import select
from artifact_design.attacks.losses import margin
from artifact_design.defenses.training.base import Batch
from artifact_design.defenses.training.doa import DOADefense
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.threats.budgets import (
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.threat import Example
from patch3d.core.settings import setting
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class JointDefense(DOADefense):
    """DOA's recipe, with PGD's examples in the part of each batch that gets no stickers."""

    norm: str = norm_setting(training=True)
    epsilon: float = epsilon_setting(training=True)
    attacked_share: float = setting(0.5, "The share of each batch that gets stickers.", 0.01, 0.99)
    digital_steps: int = setting(10, "PGD steps on the rest of each batch.", 1, 1000)

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)

    @property
    def digital(self) -> PGDDefense:
        return PGDDefense(self.norm, self.epsilon, self.digital_steps)

    @property
    def physical(self) -> DOADefense:
        return DOADefense(**{name: getattr(self, name) for name in vars(DOADefense())})

    def training_images(self, classifier: Classifier, batch: Batch) -> Array:
        count = self.occluded_count(len(batch.labels))
        rest = Batch(
            jax.random.fold_in(batch.key, 2**20),
            batch.images[count:],
            batch.labels[count:],
            batch.progress,
        )
        occluded = super().training_images(classifier, batch)[:count]
        return jnp.concatenate([occluded, self.digital.training_images(classifier, rest)])

    def occluded_count(self, size: int) -> int:
        return min(super().occluded_count(size), size - 1)

    def attacked(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        """For each image, the worse of the two attacks."""
        both = [own.attacked(classifier, examples, steps) for own in (self.digital, self.physical)]
        first, second = (jax.vmap(margin)(classifier.outputs(points), examples) for points in both)
        return select(first > second, *both)

    def slopes(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        return self.digital.slopes(classifier, examples, steps) + self.physical.slopes(
            classifier, examples, steps
        )
