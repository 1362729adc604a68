"""Losses of one image's outputs, each of which the attacker maximises."""

from typing import Any

import jax
from jaxtyping import Array, Float

from artifact_design.threats.threat import Example

_TINY = 1e-12  # Keeps a ratio finite where the logits tie.


def cross_entropy(outputs: Any, example: Example) -> Array:
    """The goal's own `cross_entropy`."""
    return example.goal.cross_entropy(outputs)


def margin(outputs: Any, example: Example) -> Array:
    """The goal's own `margin`: positive when it is met."""
    return example.goal.margin(outputs)


def rival_margin(logits: Float[Array, " classes"], example: Example) -> Array:
    """The logit of the wrong class that is being tried, minus the true one."""
    return logits[example.rival] - logits[example.goal.truth]


def dlr(logits: Float[Array, " classes"], example: Example) -> Array:
    """The difference-of-logits ratio, which ignores their scale (Croce and Hein, 2020).

    It is the goal's margin over z(1) - z(3), where z(k) is the k-th greatest logit. So it needs
    three classes.
    """
    top, _ = jax.lax.top_k(logits, 3)
    return margin(logits, example) / (top[0] - top[2] + _TINY)


def rival_dlr(logits: Float[Array, " classes"], example: Example) -> Array:
    """AutoAttack's targeted ratio: `rival_margin` over z(1) - (z(3) + z(4)) / 2."""
    top, _ = jax.lax.top_k(logits, 4)
    return rival_margin(logits, example) / _wide_scale(top)


def wide_dlr(logits: Float[Array, " classes"], example: Example) -> Array:
    """The goal's margin over the targeted ratio's denominator. It needs four classes.

    `dlr` does not suit a goal with a target, as it is constant while the target ranks third.
    """
    top, _ = jax.lax.top_k(logits, 4)
    return margin(logits, example) / _wide_scale(top)


def _wide_scale(top: Float[Array, "4"]) -> Array:
    return top[0] - (top[2] + top[3]) / 2 + _TINY
