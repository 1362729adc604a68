"""What an untargeted patch climbs early in its training.

The score of `Misclassify` rises fastest by raising each photo's own runner-up. That class differs
from photo to photo, so the photos pull the patch in different directions, and it settles late on
whatever class comes up. The change that the patch makes to the logits has no such bias. Its score
rises fastest by raising the classes that the patch raises most, and those are the same on all
photos. So training starts on the change, and ends on the goal's own score.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from patch3d.goals import Goal, Misclassify

_FADE_START = 0.5  # As shares of the training's steps.
_FADE_END = 0.75


def has_head_start(goal: type[Goal]) -> bool:
    """Whether training for this goal climbs `steering_logits`."""
    return issubclass(goal, Misclassify)


def steering_logits(
    logits: Float[Array, "n classes"], clean_logits: Float[Array, "n classes"], progress: Any
) -> Float[Array, "n classes"]:
    """At first the change from `clean_logits`, and as `progress` goes from 0 to 1 the `logits`."""
    weight = jnp.clip((_FADE_END - progress) / (_FADE_END - _FADE_START), 0, 1)
    return logits - weight * clean_logits
