"""Defence against occlusion attacks: training on ROA's examples (Wu et al., 2020)."""

import dataclasses
import math

import jax
from jaxtyping import Array

from artifact_design.attacks.base import Example, iterate
from artifact_design.attacks.budget import PhysicalBudget
from artifact_design.attacks.pgd import PGD
from artifact_design.attacks.placement import Placement
from artifact_design.attacks.stickers import Stickers
from artifact_design.defenses.base import Defense
from patch3d.core.classifier import Classifier
from patch3d.core.settings import setting

_CLEAN = 30 / 130  # The design paper trains for 30 clean epochs, then 100 attacked ones.


@dataclasses.dataclass(frozen=True)
class DOADefense(Defense, PhysicalBudget):
    attack_steps: int = setting(30, "Ascent steps on each training sticker.", 1, 1000)
    training_stride: int = setting(2, "Pixels between the positions tried in training.", 1, 1000)
    reach: float = setting(0.3, "How far those steps add up to; Wu takes 30 of 0.01.", 1e-6, 100)
    attacked_share: float = setting(1.0, "The share of each batch that gets a sticker.", 0.01, 1)

    def attack(self, classifier: Classifier, examples: Example, progress: Array) -> Array:
        count = math.ceil(self.attacked_share * len(examples.label))

        def occluded() -> Array:
            some = jax.tree.map(lambda leaf: leaf[:count], examples)
            side = Placement.covering(self.area, some.image.shape[1:3]).side
            placement = Placement(1, side, self.training_stride)
            masked = some._replace(mask=placement.masks(classifier, some))
            attack = PGD(Stickers(), self.attack_steps, self.reach / self.attack_steps)
            points = iterate(attack, classifier, masked, self.attack_steps).point
            return examples.image.at[:count].set(points)

        return jax.lax.cond(progress < _CLEAN, lambda: examples.image, occluded)
