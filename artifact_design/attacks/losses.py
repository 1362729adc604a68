"""Losses of one image's logits, each of which the attacker maximises."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Example


def _rivals(logits: Array, example: Example) -> Array:
    return jnp.where(jnp.arange(len(logits)) == example.label, -jnp.inf, logits)


def cross_entropy(logits: Array, example: Example) -> Array:
    """As log(1 + sum of exp(rival - true)), which keeps its gradient when p(true) rounds to 1."""
    return jax.nn.softplus(jax.nn.logsumexp(_rivals(logits, example)) - logits[example.label])


def margin(logits: Array, example: Example) -> Array:
    """The best wrong logit minus the true one: positive when misclassified."""
    return _rivals(logits, example).max() - logits[example.label]


def targeted_margin(logits: Array, example: Example) -> Array:
    """The target's logit minus the true one."""
    return logits[example.target] - logits[example.label]


def dlr(logits: Array, example: Example) -> Array:
    """The difference-of-logits ratio, which ignores their scale. Needs three classes."""
    top, _ = jax.lax.top_k(logits, 3)
    return margin(logits, example) / (top[0] - top[2] + 1e-12)


def targeted_dlr(logits: Array, example: Example) -> Array:
    """The ratio towards the target. Needs four classes."""
    top, _ = jax.lax.top_k(logits, 4)
    return targeted_margin(logits, example) / (top[0] - (top[2] + top[3]) / 2 + 1e-12)
