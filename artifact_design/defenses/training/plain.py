"""Ordinary training, as the baseline among the defences."""

import dataclasses

from jaxtyping import Array

from artifact_design.defenses.training.passes import cross_entropy_gradients, cross_entropy_on
from artifact_design.defenses.training.recipe import Batch, Images, Statistics, TrainingRecipe
from artifact_design.threats.threat import Example, Threat
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class PlainTraining(TrainingRecipe):
    """Cross-entropy on clean images. Validation and the colour search use clean images too."""

    def threats(self, shape: tuple[int, ...]) -> tuple[Threat, ...]:
        return ()

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        return cross_entropy_on(spec, variables, batch.images, batch.labels)

    def validation_attack(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        return examples.image

    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        return cross_entropy_gradients(classifier, examples.image, examples)

    def unused_options(self) -> dict[str, str]:
        attack_settings = ["validation_steps", "color_attack_steps"]
        return dict.fromkeys(attack_settings, "the defence plain has no attack")
