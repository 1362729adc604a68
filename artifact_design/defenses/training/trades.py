"""TRADES: accuracy on clean images, and agreement with their neighbours (Zhang et al., 2019)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.digital import DigitalRecipe, pgd_images
from artifact_design.defenses.training.passes import frozen_classifier, training_logits
from artifact_design.defenses.training.recipe import Batch, Images, Statistics
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image, draw_noise
from patch3d.core.pytree import pytree
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

_REACH = 2.25  # The attack's steps add up to this many epsilons: ten of 0.007, within 0.031.
_DROP_AT = 74 / 76  # The share of training after which the learning rate falls.
_START_NOISE = 0.001  # The standard deviation of the attack's start, on the [0, 1] pixel scale.


@dataclasses.dataclass(frozen=True)
class TRADESDefense(DigitalRecipe):
    """Minimises the cross-entropy on clean images, plus beta KL(p, q).

    Here p are the probabilities on the clean image, and q those on the image that PGD has moved
    so as to maximise that Kullback-Leibler divergence.
    """

    attack_steps: int = setting(10, "Steps of the attack on each training batch.", 1, 1000)
    beta: float = setting(6.0, "The weight of the robustness term in the loss.", 0, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        attacked_images = most_divergent_images(
            self.ball,
            frozen_classifier(spec, variables),
            batch,
            steps=self.attack_steps,
            step_size=_REACH * self.epsilon / self.attack_steps,
        )
        logits, statistics = training_logits(spec, variables, batch.images, attacked_images)
        clean, attacked = logits
        return trades_loss(clean, attacked, batch.labels, self.beta), statistics

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return schedules.sgd(schedules.stepped(peak, steps, _DROP_AT), decay)


def divergence(first: Array, second: Array) -> Array:
    """KL(softmax(first), softmax(second)), for logits along the last axis."""
    log_first = jax.nn.log_softmax(first)
    return (jnp.exp(log_first) * (log_first - jax.nn.log_softmax(second))).sum(-1)


def trades_loss(clean: Array, attacked: Array, labels: Array, beta: float) -> Array:
    """The mean loss, from the logits of clean images and those of their attacked copies."""
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(clean, labels)
    return (cross_entropy + beta * divergence(clean, attacked)).mean()


def most_divergent_images(
    ball: Norm, classifier: Classifier, batch: Batch, *, steps: int, step_size: Array | float
) -> Images:
    """The neighbours that PGD finds whose predictions differ most from the images' own."""
    examples = batch.examples._replace(reference=classifier.outputs(batch.images))
    return pgd_images(
        _StartingNearby(ball),
        classifier,
        examples,
        steps=steps,
        step_size=step_size,
        loss=_divergence_from_clean,
    )


def _divergence_from_clean(logits: Array, example: Example) -> Array:
    return divergence(example.reference, logits)


@pytree
class _StartingNearby:
    """A ball whose attacks start just beside its centre. At the centre, KL has no gradient."""

    ball: Norm

    def random_point(self, example: Example) -> Image:
        return example.image + _START_NOISE * draw_noise(jax.random.normal, example)

    def direction(self, gradient: Image) -> Image:
        return self.ball.direction(gradient)

    def project(self, point: Image, example: Example) -> Image:
        return self.ball.project(point, example)
