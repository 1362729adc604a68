"""Targeted FAB: steps onto the linearised boundary, near the image (Croce and Hein, 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.losses import targeted_margin
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static

_OVERSHOOT, _MAX_PULL, _RETREAT = 1.05, 0.1, 0.9


def onto_plane(norm: Norm, point: Image, normal: Image, height: Array) -> Image:
    """The smallest move within [0, 1] that takes `point` from `height` above a plane onto it.

    Every coordinate moves along steepest descent until it meets its bound. The
    height lost is then concave and piecewise linear in the distance, so Newton's
    method reaches it in a few steps, with no sorting. If the plane is out of
    reach, the move uses all the room there is.
    """
    scale = jnp.maximum(jnp.abs(normal).max(), 1e-37)
    normal, goal = normal.ravel() * jnp.sign(height) / scale, jnp.abs(height) / scale
    room = jnp.where(normal > 0, point.ravel(), 1 - point.ravel())
    weight, speed = jnp.abs(normal), jnp.abs(norm.direction(normal))

    def newton(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, distance, _ = carry
        free = distance * speed < room
        spent = jnp.where(free, 0, weight * room).sum()
        slope = jnp.where(free, weight * speed, 0).sum()
        ahead = jnp.where(slope > 0, (goal - spent) / jnp.maximum(slope, 1e-30), distance)
        return count + 1, ahead.clip(distance, 1e30), ahead > distance * (1 + 1e-5)

    start = (jnp.int32(0), jnp.zeros((), point.dtype), jnp.bool_(True))
    _, distance, _ = jax.lax.while_loop(lambda c: c[2] & (c[0] < 50), newton, start)
    return (-jnp.sign(normal) * jnp.minimum(distance * speed, room)).reshape(point.shape)


class FABState(NamedTuple):
    point: Image
    steps: Array
    stepped: Array  # The point comes from a step, not from a retreat.


@pytree
class FAB:
    """Its points ignore the budget; only a misclassified one inside it counts."""

    threat: Norm
    steps: int = 100
    loss: Loss = static(default=targeted_margin)
    uses_gradient = True

    def start(self, example: Example) -> FABState:
        return FABState(example.image, jnp.int32(0), jnp.bool_(False))

    def step(self, state: FABState, example: Example, answer: Answer) -> FABState:
        point, image, normal = state.point, example.image, answer.gradient
        from_point = onto_plane(self.threat, point, normal, answer.loss)
        image_height = answer.loss + (normal * (image - point)).sum()
        from_image = onto_plane(self.threat, image, normal, image_height)
        near, far = (jnp.maximum(self.threat.size(move), 1e-8) for move in (from_point, from_image))
        pull = jnp.minimum(near / (near + far), _MAX_PULL)
        ahead = (1 - pull) * (point + _OVERSHOOT * from_point) + pull * (
            image + _OVERSHOOT * from_image
        )

        # One query both checks a step and linearises the next, unless it calls for a retreat.
        retreat = state.stepped & (example.goal.is_met(answer.outputs))
        point = jnp.where(retreat, image + _RETREAT * (point - image), ahead.clip(0, 1))
        return FABState(point, state.steps + ~retreat, ~retreat)

    def exhausted(self, state: FABState) -> Array:
        return state.steps > self.steps
