"""Losses of one image's logits, each of which the attacker maximises."""

from typing import Any

import jax
from jaxtyping import Array

from artifact_design.threats.threat import Example


def cross_entropy(outputs: Any, example: Example) -> Array:
    """The goal's own `cross_entropy`."""
    return example.goal.cross_entropy(outputs)


def margin(outputs: Any, example: Example) -> Array:
    """The goal's own `margin`: positive when it is met."""
    return example.goal.margin(outputs)


def targeted_margin(logits: Array, example: Example) -> Array:
    """The rival's logit minus the true one."""
    return logits[example.rival] - logits[example.goal.truth]


def dlr(logits: Array, example: Example) -> Array:
    """The difference-of-logits ratio, which ignores their scale. Needs three classes."""
    top, _ = jax.lax.top_k(logits, 3)
    return margin(logits, example) / (top[0] - top[2] + 1e-12)


def targeted_dlr(logits: Array, example: Example) -> Array:
    """The ratio towards the target. Needs four classes."""
    top, _ = jax.lax.top_k(logits, 4)
    return targeted_margin(logits, example) / (top[0] - (top[2] + top[3]) / 2 + 1e-12)
