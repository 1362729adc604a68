"""Defence against occlusion attacks: training on ROA's examples (Wu et al., 2020)."""

import dataclasses
import math
from typing import Any

import jax
import optax
from jaxtyping import Array

from artifact_design.attacks.base import iterate
from artifact_design.attacks.digital.pgd import PGD
from artifact_design.attacks.physical.placement import Placement
from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.base import (
    Batch,
    Defense,
    cross_entropy_on,
    slopes_at,
    victim,
)
from artifact_design.threats.budgets import (
    area_setting,
)
from artifact_design.threats.stickers import Stickers
from artifact_design.threats.threat import Example
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class DOADefense(Defense):
    """Clean training by SGD, then attacked training by Adam on one cycle."""

    peak_rate = 0.01

    area: float = area_setting(training=True)
    clean_share: float = setting(
        30 / 130, "The share of the steps before the attacks begin.", 0, 0.99
    )
    attack_steps: int = setting(30, "Ascent steps on each training sticker.", 1, 1000)
    reach: float = setting(0.3, "How far those steps add up to; Wu takes 30 of 0.01.", 1e-6, 100)
    training_stickers: int = setting(1, "Squares that share the area in training.", 1, 99)
    training_stride: int = setting(2, "Pixels between the positions tried in training.", 1, 1000)
    training_candidates: int | None = setting(
        None, "Try only so many positions: those with the most gradient. Left out, all.", 1, 10**6
    )
    attacked_share: float = setting(1.0, "The share of each batch that gets stickers.", 0.01, 1)

    def unused_options(self) -> dict[str, str]:
        if self.clean_share:
            return {}
        return {"weight_decay": "it belongs to the clean phase, and clean_share is 0"}

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        images = self.training_images(victim(spec, variables), batch)
        return cross_entropy_on(spec, variables, images, batch.labels)

    def training_images(self, classifier: Classifier, batch: Batch) -> Array:
        def occluded() -> Array:
            count = self.occluded_count(len(batch.labels))
            some = jax.tree.map(lambda leaf: leaf[:count], batch.examples)
            points, _ = self._occlude(classifier, some, self.attack_steps)
            return batch.images.at[:count].set(points)

        return jax.lax.cond(batch.progress <= self.clean_share, lambda: batch.images, occluded)

    def occluded_count(self, size: int) -> int:
        return math.ceil(self.attacked_share * size)

    def attacked(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        return self._occlude(classifier, examples, steps)[0]

    def slopes(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        points, masks = self._occlude(classifier, examples, steps)
        return slopes_at(classifier, points, examples) * ~masks[..., None]

    def _occlude(
        self, classifier: Classifier, examples: Example, steps: int
    ) -> tuple[Array, Array]:
        """The images with their stickers, and where those lie."""
        threat = Stickers.covering(self.area, examples.image.shape[1:3], self.training_stickers)
        placement = Placement(threat, self.training_stride, self.training_candidates)
        masks = placement.masks(classifier, examples)
        attack = PGD(threat, steps, self.reach / steps)
        points = iterate(attack, classifier, examples._replace(mask=masks), steps).point
        return points, masks

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        clean = math.floor(self.clean_share * steps)
        first = schedules.sgd(schedules.stepped(0.03, clean, 0.5), decay)
        return schedules.in_turn(first, optax.adam(schedules.one_cycle(peak, steps - clean)), clean)
