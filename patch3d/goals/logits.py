"""How far one class is ahead of the others in a classifier's logits."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def log_odds(logits: Float[Array, " classes"], index: Int[Array, ""]) -> Float[Array, ""]:
    """log(p / (1 - p)) of a class. It keeps its gradient where p rounds to 0 or 1."""
    return logits[index] - jax.nn.logsumexp(_others(logits, index))


def lead(logits: Float[Array, " classes"], index: Int[Array, ""]) -> Float[Array, ""]:
    """A class's logit minus the greatest of the others."""
    return logits[index] - _others(logits, index).max()


def _others(logits: Array, index: Array) -> Array:
    return jnp.where(jnp.arange(len(logits)) == index, -jnp.inf, logits)
