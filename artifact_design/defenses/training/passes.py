"""The ways in which a recipe runs the network that it trains."""

import jax
import optax
from jaxtyping import Array

from artifact_design.defenses.training.recipe import Images, Statistics
from artifact_design.threats.threat import Example
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.trainable import Trainable
from patch3d.victims.classifier import Classifier


def frozen_classifier(spec: ModelSpec, variables: Variables) -> Classifier:
    """The model as an attack sees it: in inference mode, with no gradient to its weights."""
    return Network.from_variables(spec, jax.lax.stop_gradient(variables))


def training_logits(
    spec: ModelSpec, variables: Variables, *batches: Array
) -> tuple[list[Array], Statistics]:
    """Runs the network in training mode on each batch of images in turn.

    Returns:
        Each batch's logits, and the batch norms' statistics after the last batch.
    """
    all_logits = []
    for images in batches:
        logits, updated = Trainable(spec).apply(variables, images, True, mutable="batch_stats")
        variables = {**variables, **updated}
        all_logits.append(logits)
    return all_logits, variables["batch_stats"]


def cross_entropy_on(
    spec: ModelSpec, variables: Variables, images: Array, labels: Array
) -> tuple[Array, Statistics]:
    """The mean cross-entropy in training mode, and the batch norms' new statistics."""
    (logits,), statistics = training_logits(spec, variables, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics


def cross_entropy_gradients(classifier: Classifier, images: Images, examples: Example) -> Images:
    """The gradient of the cross-entropy of each example's goal, at the matching one of `images`."""
    goals = examples.goal

    def total(images: Array) -> Array:
        return jax.vmap(type(goals).cross_entropy)(goals, classifier.outputs(images)).sum()

    return jax.grad(total)(images)
