"""The random keys of the sign experiments: one for each purpose, all from one seed."""

import jax
from jaxtyping import PRNGKeyArray

# A run's draws depend on these numbers, so stored runs resume only if they stay as they are.
TRAINING = 0  # A model's first weights and its batches.
TESTING = 1  # The held-out images.
ATTACKING = 2
DESIGNING = 3  # The pictogram search, and colours that are drawn and not searched for.


def key_for(seed: int, purpose: int) -> PRNGKeyArray:
    """Returns the key for one of the purposes above, which is independent of the others' keys."""
    return jax.random.fold_in(jax.random.key(seed), purpose)
