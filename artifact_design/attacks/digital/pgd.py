"""Projected gradient ascent (Madry et al., 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.losses import cross_entropy
from artifact_design.threats.threat import Example, Image, Threat
from patch3d.core.pytree import pytree, static


class PGDState(NamedTuple):
    point: Image
    queries: Array


@pytree
class PGD:
    """From the threat's start, takes `steps` steps of `step_size` along steepest ascent."""

    threat: Threat
    steps: int
    step_size: float | Array
    loss: Loss = static(default=cross_entropy)
    uses_gradient = True

    def start(self, example: Example) -> PGDState:
        return PGDState(self.threat.random_point(example), jnp.int32(0))

    def step(self, state: PGDState, example: Example, answer: Answer) -> PGDState:
        moved = state.point + self.step_size * self.threat.direction(answer.gradient)
        return PGDState(self.threat.project(moved, example), state.queries + 1)

    def exhausted(self, state: PGDState) -> Array:
        return state.queries > self.steps
