"""Training against the digital and the physical attacker at once (Tramer and Boneh, 2019)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from artifact_design.attacks.base import select
from artifact_design.defenses.training import doa
from artifact_design.defenses.training.doa import DOADefense
from artifact_design.defenses.training.passes import cross_entropy_on, frozen_classifier
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.defenses.training.recipe import Batch, Images, Statistics, TrainingRecipe
from artifact_design.threats.budgets import (
    area_setting,
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.threat import Example, Threat
from patch3d.core.settings import setting
from patch3d.goals.goal import margins
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

_DIGITAL_SALT = 2**20  # Folded into a batch's key, so that PGD's draws differ from the stickers'.


@dataclasses.dataclass(frozen=True)
class JointDefense(TrainingRecipe):
    """Cross-entropy on batches in which some images have stickers, and PGD attacks the others.

    It is made of two recipes, `physical` and `digital`, and its settings are theirs. The optimiser
    is that of the physical part.
    """

    peak_rate = DOADefense.peak_rate

    area: float = area_setting(training=True)
    clean_share: float = doa.clean_share_setting()
    attack_steps: int = doa.sticker_steps_setting()
    reach: float = doa.reach_setting()
    training_stickers: int = doa.sticker_count_setting()
    training_stride: int = doa.stride_setting()
    training_candidates: int | None = doa.candidates_setting()
    attacked_share: float = setting(0.5, "The share of each batch that gets stickers.", 0.01, 0.99)
    norm: str = norm_setting(training=True)
    epsilon: float = epsilon_setting(training=True)
    digital_steps: int = setting(10, "PGD steps on the training images without stickers.", 1, 1000)

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)  # Refuses a budget that is off the pixel scale.

    @property
    def digital(self) -> PGDDefense:
        """The part that trains against small perturbations."""
        return PGDDefense(norm=self.norm, epsilon=self.epsilon, attack_steps=self.digital_steps)

    @property
    def physical(self) -> DOADefense:
        """The part that trains against stickers."""
        return DOADefense(
            area=self.area,
            clean_share=self.clean_share,
            attack_steps=self.attack_steps,
            reach=self.reach,
            training_stickers=self.training_stickers,
            training_stride=self.training_stride,
            training_candidates=self.training_candidates,
            attacked_share=self.attacked_share,
        )

    def threats(self, shape: tuple[int, ...]) -> tuple[Threat, ...]:
        return self.digital.threats(shape) + self.physical.threats(shape)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        images = self.training_images(frozen_classifier(spec, variables), batch)
        return cross_entropy_on(spec, variables, images, batch.labels)

    def training_images(self, classifier: Classifier, batch: Batch) -> Images:
        """The batch's images: first the physical part's, and then at least one of PGD's."""
        batch_size = len(batch.labels)
        count = min(self.physical.attacked_count(batch_size), batch_size - 1)
        digital_batch = batch._replace(
            key=jax.random.fold_in(batch.key, _DIGITAL_SALT),
            images=batch.images[count:],
            labels=batch.labels[count:],
        )
        with_stickers = self.physical.training_images(classifier, batch, count)[:count]
        perturbed = self.digital.training_images(classifier, digital_batch)
        return jnp.concatenate([with_stickers, perturbed])

    def validation_attack(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """For each image, the result of the attack that gets further towards the goal."""
        perturbed = self.digital.validation_attack(classifier, examples, steps)
        with_stickers = self.physical.validation_attack(classifier, examples, steps)
        digital_margins = margins(examples.goal, classifier.outputs(perturbed))
        sticker_margins = margins(examples.goal, classifier.outputs(with_stickers))
        return select(digital_margins > sticker_margins, perturbed, with_stickers)

    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The gradient of the sum of the two parts' losses."""
        digital = self.digital.image_gradients(classifier, examples, steps)
        physical = self.physical.image_gradients(classifier, examples, steps)
        return digital + physical

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return self.physical.optimizer(steps, peak, decay)

    def unused_options(self) -> dict[str, str]:
        return self.physical.unused_options()
