"""Defence against occlusion attacks (DOA): training on images with stickers (Wu et al., 2020)."""

import dataclasses
import math
from typing import Any

import jax
import optax
from jaxtyping import Array, Bool

from artifact_design.attacks.physical.placement import Placement
from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.digital import pgd_images
from artifact_design.defenses.training.passes import (
    cross_entropy_gradients,
    cross_entropy_on,
    frozen_classifier,
)
from artifact_design.defenses.training.recipe import Batch, Images, Statistics, TrainingRecipe
from artifact_design.threats.budgets import area_setting
from artifact_design.threats.stickers import Stickers
from artifact_design.threats.threat import Example, Threat
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

_CLEAN_RATE = 0.03  # SGD's learning rate in the clean phase.
_CLEAN_DROP_AT = 0.5  # The share of that phase after which the rate falls.


# The settings below are also those of the joint defence, which hands them to its sticker part.
def clean_share_setting() -> Any:
    return setting(30 / 130, "The share of the training steps before stickers begin.", 0, 0.99)


def sticker_steps_setting() -> Any:
    return setting(30, "Steps of the attack on each training sticker's pixels.", 1, 1000)


def reach_setting() -> Any:
    help = "How far a training sticker's pixels can move from grey, on the [0, 1] scale."
    return setting(0.3, help, 1e-6, 100)  # Wu et al. take 30 steps of 0.01.


def sticker_count_setting() -> Any:
    return setting(1, "The number of squares that share the stickers' area in training.", 1, 99)


def stride_setting() -> Any:
    return setting(2, "Pixels between the sticker positions that training tries.", 1, 1000)


def candidates_setting() -> Any:
    help = "Training tries only so many sticker positions, with the most gradient. Left out, all."
    return setting(None, help, 1, 10**6)


@dataclasses.dataclass(frozen=True)
class DOADefense(TrainingRecipe):
    """Trains on clean images by SGD, and then on images with stickers by Adam, on one cycle.

    The stickers are the rectangular occlusion attack's (ROA): grey squares go where they raise the
    loss most, and PGD then chooses their pixels. Together they cover the share `area` of an image.
    """

    peak_rate = 0.01

    area: float = area_setting(training=True)
    clean_share: float = clean_share_setting()
    attack_steps: int = sticker_steps_setting()
    reach: float = reach_setting()
    training_stickers: int = sticker_count_setting()
    training_stride: int = stride_setting()
    training_candidates: int | None = candidates_setting()
    attacked_share: float = setting(1.0, "The share of each batch that gets stickers.", 0.01, 1)

    def stickers(self, shape: tuple[int, ...]) -> Stickers:
        """The threat, on images of this height and width."""
        return Stickers.covering(self.area, shape, self.training_stickers)

    def threats(self, shape: tuple[int, ...]) -> tuple[Threat, ...]:
        return (self.stickers(shape),)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        count = self.attacked_count(len(batch.labels))
        images = self.training_images(frozen_classifier(spec, variables), batch, count)
        return cross_entropy_on(spec, variables, images, batch.labels)

    def attacked_count(self, batch_size: int) -> int:
        """How many images of a batch get stickers."""
        return math.ceil(self.attacked_share * batch_size)

    def training_images(self, classifier: Classifier, batch: Batch, count: int) -> Images:
        """The batch's images. Once the clean phase is over, the first `count` have stickers."""

        def with_stickers() -> Array:
            first_examples = jax.tree.map(lambda leaf: leaf[:count], batch.examples)
            attacked, _ = self._attack(classifier, first_examples, self.attack_steps)
            return batch.images.at[:count].set(attacked)

        return jax.lax.cond(batch.progress <= self.clean_share, lambda: batch.images, with_stickers)

    def validation_attack(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        attacked, _ = self._attack(classifier, examples, steps)
        return attacked

    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The gradient at the attacked image. What a sticker hides has none."""
        attacked, masks = self._attack(classifier, examples, steps)
        return cross_entropy_gradients(classifier, attacked, examples) * ~masks[..., None]

    def _attack(
        self, classifier: Classifier, examples: Example, steps: int
    ) -> tuple[Images, Bool[Array, "n h w"]]:
        """The images with their stickers, and masks that are true under the stickers."""
        threat = self.stickers(examples.image.shape[1:3])
        placement = Placement(threat, self.training_stride, self.training_candidates)
        masks = placement.masks(classifier, examples)
        placed = examples._replace(mask=masks)
        attacked = pgd_images(threat, classifier, placed, steps=steps, step_size=self.reach / steps)
        return attacked, masks

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        clean_steps = math.floor(self.clean_share * steps)
        on_clean = schedules.sgd(schedules.stepped(_CLEAN_RATE, clean_steps, _CLEAN_DROP_AT), decay)
        on_stickers = optax.adam(schedules.one_cycle(peak, steps - clean_steps))
        return schedules.in_turn(on_clean, on_stickers, switch=clean_steps)

    def unused_options(self) -> dict[str, str]:
        if self.clean_share:
            return {}
        return {"weight_decay": "it belongs to the clean phase, and clean_share is 0"}
