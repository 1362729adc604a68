"""Defence against occlusion attacks: training on ROA's examples (Wu et al., 2020)."""

import dataclasses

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
_REACH = 0.3  # How far the sticker's pixels get from grey: Wu's 30 steps of 0.01.


@dataclasses.dataclass(frozen=True)
class DOADefense(Defense, PhysicalBudget):
    attack_steps: int = setting(30, "Ascent steps on each training sticker.", 1, 1000)
    candidates: int | None = setting(
        None, "Training positions to try, chosen by the gradient. Left out, all.", 1, 10**6
    )

    def attack(self, classifier: Classifier, examples: Example, progress: Array) -> Array:
        def occluded() -> Array:
            placement = Placement.covering(self.area, examples.image.shape[1:3], 1, self.candidates)
            masked = examples._replace(mask=placement.masks(classifier, examples))
            attack = PGD(Stickers(), self.attack_steps, _REACH / self.attack_steps)
            return iterate(attack, classifier, masked, self.attack_steps).point

        return jax.lax.cond(progress < _CLEAN, lambda: examples.image, occluded)
