"""Auto-PGD: projected ascent with momentum and a step size that halves (Croce and Hein, 2020)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss, select
from artifact_design.attacks.losses import cross_entropy
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static


class Visit(NamedTuple):
    point: Image
    gradient: Image
    loss: Array


class APGDState(NamedTuple):
    point: Image
    previous: Image
    best: Visit
    queries: Array
    step_size: Array
    last_loss: Array
    rises: Array  # Steps that raised the loss since the last checkpoint.
    to_beat: Array  # The best loss at the last checkpoint, or -inf if that one halved the step.


def checkpoint_windows(steps: int) -> np.ndarray:
    """At each step that ends a window, the window's length; elsewhere 0."""
    windows = np.zeros(steps + 1, np.int32)
    length, shrink, least = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    end = length
    while end <= steps:
        windows[end] = length
        length = max(length - shrink, least)
        end += length
    return windows


@pytree
class APGD:
    """After `steps + 1` queries, the state's `best.point` has the highest loss seen."""

    threat: Norm
    steps: int = static(default=100)
    loss: Loss = static(default=cross_entropy)
    uses_gradient = True

    def start(self, example: Example) -> APGDState:
        point, zero, lowest = self.threat.random_point(example), jnp.float32(0), -jnp.float32("inf")
        best = Visit(point, jnp.zeros_like(point), lowest)
        step_size = jnp.float32(2 * self.threat.epsilon)
        return APGDState(point, point, best, jnp.int32(0), step_size, zero, jnp.int32(0), lowest)

    def step(self, state: APGDState, example: Example, answer: Answer) -> APGDState:
        here = Visit(state.point, answer.gradient, answer.loss.astype(jnp.float32))
        best = select(here.loss > state.best.loss, here, state.best)
        moved = state.queries > 0
        rises = state.rises + (moved & (here.loss > state.last_loss))

        window = jnp.asarray(checkpoint_windows(self.steps))[state.queries]
        halve = (window > 0) & ((rises <= 0.75 * window) | (best.loss <= state.to_beat))
        step_size = jnp.where(halve, state.step_size / 2, state.step_size)
        point, gradient, _ = select(halve, best, here)

        ahead = self.threat.project(point + step_size * self.threat.direction(gradient), example)
        weight = jnp.where(moved, 0.75, 1.0)
        ahead = point + weight * (ahead - point) + (1 - weight) * (point - state.previous)
        return APGDState(
            point=self.threat.project(ahead, example),
            previous=point,
            best=best,
            queries=state.queries + 1,
            step_size=step_size,
            last_loss=jnp.where(moved, here.loss, 0),  # The reference compares step 1 with 0.
            rises=jnp.where(window > 0, 0, rises),
            to_beat=jnp.where(window > 0, jnp.where(halve, -jnp.inf, best.loss), state.to_beat),
        )

    def exhausted(self, state: APGDState) -> Array:
        return state.queries > self.steps
