"""Auto-PGD: projected ascent with momentum and a step size that halves (Croce and Hein, 2020)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from artifact_design.attacks import losses
from artifact_design.attacks.base import Answer, Loss, select
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import NORM_BALL
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static

_STEP_WEIGHT = 0.75  # The new step's share of a move. The rest is momentum.
_RISING_SHARE = 0.75  # The step size halves unless more of a window's steps raised the loss.


class Visit(NamedTuple):
    """A point with its gradient, which is kept so that going back to it costs no query."""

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
    rising_steps: Array  # Steps that raised the loss since the last checkpoint.
    checkpoint_loss: Array  # The best loss at the last checkpoint, or -inf if it halved the step.


def checkpoint_windows(steps: int) -> np.ndarray:
    """At each step that ends a window, the window's length; elsewhere 0.

    The first window takes 22% of the steps. Each later one takes 3% fewer, down to 6%.
    """
    length, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    windows = np.zeros(steps + 1, np.int32)
    end = length
    while end <= steps:
        windows[end] = length
        length = max(length - shrink, shortest)
        end += length
    return windows


@pytree
class APGD:
    """The AutoAttack paper's Algorithm 1, as its reference implementation runs it.

    From a random point, with P the projection and a step size s that starts at 2 epsilon:

        v = P(x[k] + s * direction(gradient))
        x[k+1] = P(x[k] + 0.75 * (v - x[k]) + 0.25 * (x[k] - x[k-1]))

    The first step has no momentum. At the end of each of the `checkpoint_windows`, s halves and
    the search goes back to its best point, if too few steps raised the loss or the best loss has
    stalled. After `steps + 1` queries, the state's `best.point` has the highest loss seen.

    Attributes:
        threat: The ball.
        steps: The number of steps.
        loss: What is maximised.
    """

    threat: Norm
    steps: int = static(default=100)
    loss: Loss = static(default=losses.cross_entropy)
    uses_gradient = True

    def start(self, example: Example) -> APGDState:
        point = self.threat.random_point(example)
        lowest = -jnp.float32("inf")
        return APGDState(
            point=point,
            previous=point,
            best=Visit(point, gradient=jnp.zeros_like(point), loss=lowest),
            queries=jnp.int32(0),
            step_size=jnp.float32(2 * self.threat.epsilon),
            last_loss=jnp.float32(0),
            rising_steps=jnp.int32(0),
            checkpoint_loss=lowest,
        )

    def step(self, state: APGDState, example: Example, answer: Answer) -> APGDState:
        here = Visit(state.point, answer.gradient, answer.loss.astype(jnp.float32))
        best = select(here.loss > state.best.loss, here, state.best)
        has_moved = state.queries > 0
        rising_steps = state.rising_steps + (has_moved & (here.loss > state.last_loss))

        window = jnp.asarray(checkpoint_windows(self.steps))[state.queries]
        at_checkpoint = window > 0
        oscillates = rising_steps <= _RISING_SHARE * window
        has_stalled = best.loss <= state.checkpoint_loss
        halves = at_checkpoint & (oscillates | has_stalled)
        step_size = jnp.where(halves, state.step_size / 2, state.step_size)
        origin = select(halves, best, here)

        point = origin.point
        stepped = point + step_size * self.threat.direction(origin.gradient)
        stepped = self.threat.project(stepped, example)
        weight = jnp.where(has_moved, _STEP_WEIGHT, 1.0)
        ahead = point + weight * (stepped - point) + (1 - weight) * (point - state.previous)
        loss_to_beat = jnp.where(halves, -jnp.inf, best.loss)
        return APGDState(
            point=self.threat.project(ahead, example),
            previous=point,
            best=best,
            queries=state.queries + 1,
            step_size=step_size,
            last_loss=jnp.where(has_moved, here.loss, 0),  # The reference compares step 1 with 0.
            rising_steps=jnp.where(at_checkpoint, 0, rising_steps),
            checkpoint_loss=jnp.where(at_checkpoint, loss_to_beat, state.checkpoint_loss),
        )

    def exhausted(self, state: APGDState) -> Array:
        return state.queries > self.steps


def _with_cross_entropy(request: Request) -> list[Stage]:
    return [request.digital_stage(APGD(request.threat, request.steps))]


def _ratio_loss(request: Request) -> Loss:
    """The DLR loss that suits the goal or, if there are too few classes for it, the margin."""
    classes = request.classifier.num_classes
    if request.accepts_any_wrong_class:
        return losses.dlr if classes >= 3 else losses.margin
    return losses.wide_dlr if classes >= 4 else losses.margin


def _with_dlr(request: Request) -> list[Stage]:
    return [request.digital_stage(APGD(request.threat, request.steps, _ratio_loss(request)))]


def _dlr_notes(request: Request) -> list[str]:
    if _ratio_loss(request) is not losses.margin:
        return []
    if request.accepts_any_wrong_class:
        return ["The DLR loss needs three classes, so APGD used the plain margin instead."]
    return ["Targeted DLR needs four classes, so APGD used the goal's plain margin instead."]


def _towards_rivals(request: Request) -> list[Stage]:
    if request.accepts_any_wrong_class and request.classifier.num_classes >= 4:
        return request.stages_for_rivals(APGD(request.threat, request.steps, losses.rival_dlr))
    return _with_dlr(request)


def _rival_notes(request: Request) -> list[str]:
    notes = _dlr_notes(request)
    if not request.accepts_any_wrong_class:
        return [*notes, "APGD-T ran once, towards the goal, and not towards each wrong class."]
    if request.classifier.num_classes == 3:
        notes.append("Targeted DLR needs four classes, so APGD-T used untargeted DLR instead.")
    return notes + request.rival_notes()


CROSS_ENTROPY = AttackSpec(NORM_BALL, _with_cross_entropy)
DLR = AttackSpec(NORM_BALL, _with_dlr, notes=_dlr_notes)
TARGETED = AttackSpec(NORM_BALL, _towards_rivals, notes=_rival_notes)
