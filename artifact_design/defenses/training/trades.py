"""TRADES: accuracy on clean images, and agreement with their neighbours (Zhang et al., 2019)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.base import Batch, passes, victim
from artifact_design.defenses.training.digital import DigitalDefense, ascend
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image, draw_noise
from patch3d.core.pytree import pytree
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class TRADESDefense(DigitalDefense):
    attack_steps: int = setting(10, "PGD steps on each training batch.", 1, 1000)
    beta: float = setting(6.0, "The weight of the robustness term.", 0, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        size = 2.25 * self.epsilon / self.attack_steps  # Ten steps of 0.007 within 0.031.
        attacked = diverge(self.ball, victim(spec, variables), batch, self.attack_steps, size)
        (clean, moved), statistics = passes(spec, variables, batch.images, attacked)
        return trades_loss(clean, moved, batch.labels, self.beta), statistics

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return schedules.sgd(schedules.stepped(peak, steps, 74 / 76), decay)


def divergence(first: Array, second: Array) -> Array:
    """KL(softmax(first), softmax(second)), along the last axis."""
    logs = jax.nn.log_softmax(first)
    return (jnp.exp(logs) * (logs - jax.nn.log_softmax(second))).sum(-1)


def trades_loss(clean: Array, moved: Array, labels: Array, beta: float) -> Array:
    natural = optax.softmax_cross_entropy_with_integer_labels(clean, labels)
    return (natural + beta * divergence(clean, moved)).mean()


def diverge(ball: Norm, classifier: Classifier, batch: Batch, steps: int, size: Any) -> Array:
    """The neighbours whose predictions differ most from the images' own."""
    examples = batch.examples._replace(reference=classifier.outputs(batch.images))
    return ascend(_FromNearby(ball), classifier, examples, steps, size, _from_reference)


def _from_reference(logits: Array, example: Example) -> Array:
    return divergence(example.reference, logits)


@pytree
class _FromNearby:
    """A ball that is entered just beside its centre, where the divergence has no gradient."""

    ball: Norm

    def random_point(self, example: Example) -> Image:
        return example.image + 0.001 * draw_noise(jax.random.normal, example)

    def direction(self, gradient: Image) -> Image:
        return self.ball.direction(gradient)

    def project(self, point: Image, example: Example) -> Image:
        return self.ball.project(point, example)
