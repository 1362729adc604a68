"""Ordinary training, as the baseline among the defences."""

import dataclasses
from typing import Any

from jaxtyping import Array

from artifact_design.defenses.training.base import Batch, Defense, cross_entropy_on, slopes_at
from artifact_design.threats.threat import Example
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class PlainTraining(Defense):
    """It has no attacker, so validation and the colour search use clean images."""

    def unused_options(self) -> dict[str, str]:
        steps = ["validation_steps", "color_attack_steps"]
        return dict.fromkeys(steps, "the defence plain has no attack")

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        return cross_entropy_on(spec, variables, batch.images, batch.labels)

    def attacked(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        return examples.image

    def slopes(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        return slopes_at(classifier, examples.image, examples)
