"""Targeted FAB: steps onto the linearised boundary, near the image (Croce and Hein, 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks import losses
from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import NORM_BALL
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static

_OVERSHOOT = 1.05  # A step goes a little past the plane.
_MAX_PULL = 0.1  # The greatest weight of the step that starts from the clean image.
_RETREAT = 0.9  # After a success, this share of the change is kept.
_MAX_NEWTON_STEPS = 50


class _Newton(NamedTuple):
    steps: Array
    distance: Array
    is_growing: Array


def onto_plane(norm: Norm, point: Image, normal: Image, height: Array) -> Image:
    """The smallest move within [0, 1] that takes `point` from `height` above a plane onto it.

    Every coordinate moves along steepest descent until it meets its bound. The
    height lost is then concave and piecewise linear in the distance, so Newton's
    method reaches it in a few steps, with no sorting. If the plane is out of
    reach, the move uses all the room there is.
    """
    scale = jnp.maximum(jnp.abs(normal).max(), 1e-37)
    uphill = normal.ravel() * jnp.sign(height) / scale
    drop = jnp.abs(height) / scale
    room = jnp.where(uphill > 0, point.ravel(), 1 - point.ravel())
    weight = jnp.abs(uphill)
    speed = jnp.abs(norm.direction(uphill))

    def goes_on(newton: _Newton) -> Array:
        return newton.is_growing & (newton.steps < _MAX_NEWTON_STEPS)

    def refine(newton: _Newton) -> _Newton:
        distance = newton.distance
        is_free = distance * speed < room
        lost_at_bounds = jnp.where(is_free, 0, weight * room).sum()
        slope = jnp.where(is_free, weight * speed, 0).sum()
        ahead = jnp.where(slope > 0, (drop - lost_at_bounds) / jnp.maximum(slope, 1e-30), distance)
        return _Newton(
            steps=newton.steps + 1,
            distance=ahead.clip(distance, 1e30),
            is_growing=ahead > distance * (1 + 1e-5),
        )

    start = _Newton(jnp.int32(0), distance=jnp.zeros((), point.dtype), is_growing=jnp.bool_(True))
    distance = jax.lax.while_loop(goes_on, refine, start).distance
    return (-jnp.sign(uphill) * jnp.minimum(distance * speed, room)).reshape(point.shape)


class FABState(NamedTuple):
    point: Image
    steps: Array
    has_stepped: Array  # The point comes from a step, not from a retreat.


@pytree
class FAB:
    """The fast adaptive boundary attack, which seeks the nearest point where the loss is zero.

    Each step linearises the loss at the point x. With d and d0 the smallest moves onto that
    plane from x and from the image x0, and a = min(|d| / (|d| + |d0|), 0.1):

        x <- clip((1 - a) * (x + 1.05 * d) + a * (x0 + 1.05 * d0))

    A point that meets the goal then retreats towards the image. The points ignore the budget,
    and only one that meets the goal inside it counts.

    Attributes:
        threat: The ball, whose norm measures the moves.
        steps: The number of steps, not counting the retreats.
        loss: A margin, which is zero on the boundary that is sought.
    """

    threat: Norm
    steps: int | Array = 100
    loss: Loss = static(default=losses.rival_margin)
    uses_gradient = True

    def start(self, example: Example) -> FABState:
        return FABState(example.image, steps=jnp.int32(0), has_stepped=jnp.bool_(False))

    def step(self, state: FABState, example: Example, answer: Answer) -> FABState:
        point = state.point
        image = example.image
        from_point = onto_plane(self.threat, point, answer.gradient, answer.loss)
        image_height = answer.loss + (answer.gradient * (image - point)).sum()
        from_image = onto_plane(self.threat, image, answer.gradient, image_height)
        point_distance = jnp.maximum(self.threat.size(from_point), 1e-8)
        image_distance = jnp.maximum(self.threat.size(from_image), 1e-8)
        pull = jnp.minimum(point_distance / (point_distance + image_distance), _MAX_PULL)
        past_point = point + _OVERSHOOT * from_point
        past_image = image + _OVERSHOOT * from_image
        ahead = (1 - pull) * past_point + pull * past_image

        # One query both checks a step and linearises the next, unless it calls for a retreat.
        retreats = state.has_stepped & example.goal.is_met(answer.outputs)
        return FABState(
            point=jnp.where(retreats, image + _RETREAT * (point - image), ahead.clip(0, 1)),
            steps=state.steps + ~retreats,
            has_stepped=~retreats,
        )

    def exhausted(self, state: FABState) -> Array:
        return state.steps > self.steps


def _build(request: Request) -> list[Stage]:
    if request.accepts_any_wrong_class:
        return request.stages_for_rivals(FAB(request.threat, request.steps))
    return [request.digital_stage(FAB(request.threat, request.steps, losses.margin))]


def _notes(request: Request) -> list[str]:
    if request.accepts_any_wrong_class:
        return request.rival_notes()
    return ["FAB-T ran once, towards the goal, and not towards each wrong class."]


SPEC = AttackSpec(NORM_BALL, _build, notes=_notes)
