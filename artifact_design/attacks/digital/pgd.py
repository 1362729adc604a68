"""Projected gradient ascent (Madry et al., 2018)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.losses import cross_entropy
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import NORM_BALL
from artifact_design.threats.threat import Example, Image, Threat
from patch3d.core.pytree import pytree, static


class PGDState(NamedTuple):
    point: Image
    queries: Array


@pytree
class PGD:
    """From the threat's start, repeats x <- project(x + step_size * direction(gradient)).

    Attributes:
        threat: Gives the start, the direction of steepest ascent and the projection.
        steps: The number of steps.
        step_size: Their length in the threat's norm, on the [0, 1] pixel scale.
        loss: What is maximised.
    """

    threat: Threat
    steps: int | Array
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


def _build(request: Request) -> list[Stage]:
    # A step is a quarter of the radius, or longer if the steps would not add up to 2.5 radii.
    step_size = max(2.5 / request.steps, 0.25) * request.threat.epsilon
    return [request.digital_stage(PGD(request.threat, request.steps, step_size))]


SPEC = AttackSpec(NORM_BALL, _build)
