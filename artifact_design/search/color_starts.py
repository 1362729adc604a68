"""Colours that are chosen without training: the search's spread start, and a baseline."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from artifact_design.search.constraints import Constraints
from artifact_design.synthesis.synthesizer import Synthesizer

_COMPARISONS = 2**19  # Of two classes, over all the starts that are drawn. It bounds the memory.
_SOFTENING = 1e-3  # Added to a squared distance of hues, so that equal hues have a finite cost.


@jax.jit
def spread_colors(
    key: PRNGKeyArray, synthesizer: Synthesizer, constraints: Constraints
) -> Float[Array, "free 3"]:
    """Of many random allowed starts, the one in which signs of one shape differ most in hue.

    The search pushes each colour outwards to a corner of the RGB cube, so two classes that start
    alike end alike, and nothing parts them again.
    """
    count = _COMPARISONS // len(synthesizer.shapes) ** 2 + 1
    starts = _keeping_allowed(_random_starts(key, count, constraints), constraints)
    return starts[_crowding(starts, synthesizer, constraints).argmin()]


def _random_starts(
    key: PRNGKeyArray, count: int, constraints: Constraints
) -> Float[Array, "starts free 3"]:
    """Uniform colours or inks. The regions that are not to change keep their own colours."""
    starts = jax.random.uniform(key, (count, len(constraints.labels), 3))
    inks = constraints.inks
    if inks is not None:
        starts = inks[(starts[..., 0] * len(inks)).astype(int)]
    return jnp.where(constraints.unchanging[:, None], constraints.originals, starts)


def _keeping_allowed(
    starts: Float[Array, "starts free 3"], constraints: Constraints
) -> Float[Array, "starts free 3"]:
    """For each sign, its allowed draws, repeated until there are as many draws as before."""
    allowed = constraints.whole_signs(jax.vmap(constraints.allows)(starts))
    repeating = jnp.arange(len(starts))[:, None] % allowed.sum(0).clip(1)
    allowed_first = jnp.argsort(~allowed, 0, stable=True)
    order = jnp.take_along_axis(allowed_first, repeating, 0)
    return jnp.take_along_axis(starts, order[..., None], 0)


def _crowding(
    starts: Float[Array, "starts free 3"], synthesizer: Synthesizer, constraints: Constraints
) -> Float[Array, " starts"]:
    """The sum, over pairs of classes of one shape, of 1 / (their hues' squared distance)."""
    shapes = synthesizer.shapes
    class_count = len(shapes)
    # A class with fewer free regions than others has slots to spare, which must not count.
    is_own_slot = constraints.labels[synthesizer.slots] == jnp.arange(class_count)[:, None]
    hues = starts - starts.mean(-1, keepdims=True)
    class_hues = hues[:, synthesizer.slots] * is_own_slot[..., None]
    squared_distances = ((class_hues[:, :, None] - class_hues[:, None]) ** 2).sum((-2, -1))
    closeness = 1 / (squared_distances + _SOFTENING)
    look_alike = (shapes[:, None] == shapes) & ~jnp.eye(class_count, dtype=bool)
    return (closeness * look_alike).sum((1, 2))


def edge_colors(key: PRNGKeyArray, count: int) -> Float[Array, "count 3"]:
    """The design paper's baseline: the RGB cube's corners other than white, in a random order.

    They repeat if `count` is over seven.
    """
    *corners, _white = itertools.product((0.0, 1.0), repeat=3)
    return jnp.resize(jax.random.permutation(key, jnp.array(corners)), (count, 3))
