"""Running an attack on many images, each only until the attack meets its goal."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from artifact_design.attacks.base import Answer, Attack, advance, ask, select
from artifact_design.threats.threat import Example
from patch3d.core.sharding import map_on_devices
from patch3d.goals.goal import margins, verdicts
from patch3d.victims.classifier import Classifier

_ROUND_WITH_GRADIENTS = 8  # Queries between refills of the batch.
_ROUND_WITHOUT_GRADIENTS = 32
_SLACK = 1e-6  # Rounding that projection may leave.
_CLEAR = 1e-4  # A margin, relative to the logits, that float32's rounding will not undo.


class SearchResult(NamedTuple):
    """What the search saw on each image.

    Attributes:
        adversarial: The point within the threat that met the goal most clearly, or the image.
        zero_gradient: The gradient was zero at the first query.
        bad_gradient: The gradient was not finite at some query.
    """

    adversarial: Array
    zero_gradient: Array
    bad_gradient: Array


class _Progress(NamedTuple):
    """How far the search has come on each image."""

    state: Any
    result: SearchResult
    best_margin: Array  # The goal's margin at `result.adversarial`.
    queries: Array
    active: Array


@jax.jit(static_argnames=("batch_size", "passes"))
def search(
    attack: Attack,
    classifier: Classifier,
    examples: Example,
    pending: Bool[Array, " n"],
    batch_size: int,
    passes: int = 1,
    stop_early: bool | Array = True,
) -> SearchResult:
    """Attacks the pending examples in one compiled loop on each device.

    Every few queries, the batch is refilled with the unbroken examples that have had the fewest,
    so it stays full until the end.

    Args:
        attack: The rule that picks each image's next point.
        classifier: The victim. If it is randomised, no image stops early, as the goal may have
            been met by luck.
        examples: The images with their keys and goals.
        pending: Which examples to attack.
        batch_size: The examples in one pass of the victim, on each device.
        passes: A randomised victim's answers are averaged over so many passes.
        stop_early: If false, every image gets the attack's whole budget.
    """
    round_length = _ROUND_WITH_GRADIENTS if attack.uses_gradient else _ROUND_WITHOUT_GRADIENTS

    def query(progress: _Progress, batch: Example) -> _Progress:
        answers = _averaged_answers(attack, classifier, progress, batch, passes)
        return _updated(attack, progress, batch, answers, stop_early & (not classifier.randomized))

    def one_round(shard: Example, progress: _Progress) -> _Progress:
        priority = jnp.where(progress.active, progress.queries, jnp.iinfo(jnp.int32).max)
        chosen = jnp.argsort(priority)[:batch_size]
        of_batch, batch = jax.tree.map(lambda leaf: leaf[chosen], (progress, shard))

        def goes_on(carry: tuple[Any, _Progress]) -> Array:
            count, current = carry
            return (count < round_length) & current.active.any()

        def next_query(carry: tuple[Any, _Progress]) -> tuple[Any, _Progress]:
            count, current = carry
            return count + 1, query(current, batch)

        _, of_batch = jax.lax.while_loop(goes_on, next_query, (0, of_batch))
        return jax.tree.map(lambda leaf, part: leaf.at[chosen].set(part), progress, of_batch)

    def on_device(inputs: tuple[Example, Array]) -> SearchResult:
        shard, is_pending = inputs
        start = _start(attack, shard, is_pending)
        end = jax.lax.while_loop(
            lambda progress: progress.active.any(), partial(one_round, shard), start
        )
        return end.result

    return map_on_devices(on_device, (examples, pending))


def _start(attack: Attack, examples: Example, pending: Array) -> _Progress:
    never = jnp.zeros_like(pending)
    return _Progress(
        state=jax.vmap(attack.start)(examples),
        result=SearchResult(examples.image, zero_gradient=never, bad_gradient=never),
        best_margin=jnp.full(len(pending), -jnp.inf, jnp.float32),
        queries=never.astype(jnp.int32),
        active=pending,
    )


def _averaged_answers(
    attack: Attack, classifier: Classifier, progress: _Progress, examples: Example, passes: int
) -> Answer:
    points = progress.state.point
    if not classifier.randomized:
        return ask(attack, classifier, points, examples)
    # The model takes one key for a batch, so the first example lends its own. Attacks fold in
    # their query count, so its complement gives the model draws that no attack uses.
    model_key = jax.random.fold_in(examples.key[0], ~progress.queries[0])
    answers = jax.lax.map(
        lambda key: ask(attack, classifier, points, examples, key),
        jax.random.split(model_key, passes),
    )
    return jax.tree.map(lambda leaf: leaf.mean(0), answers)


def _updated(
    attack: Attack, progress: _Progress, examples: Example, answers: Answer, may_stop: Any
) -> _Progress:
    """Keeps each point that is the best success so far, and takes the attack's next step."""
    points = progress.state.point
    projected = jax.vmap(attack.threat.project)(points, examples)
    is_allowed = jnp.abs(projected - points).max((1, 2, 3)) <= _SLACK
    succeeds = progress.active & is_allowed & verdicts(examples.goal, answers.outputs)
    margin = margins(examples.goal, answers.outputs)
    # Both comparisons are negated, so that a success whose margin is NaN passes them.
    is_clear = succeeds & ~(margin < _CLEAR * jnp.abs(answers.outputs).max(-1))
    is_finished = is_clear & may_stop
    is_best = succeeds & ~(margin < progress.best_margin)

    result = progress.result
    result = result._replace(adversarial=select(is_best, projected, result.adversarial))
    if attack.uses_gradient:
        slope = jnp.abs(answers.gradient).sum((1, 2, 3))
        is_first = progress.queries == 0
        result = result._replace(
            zero_gradient=jnp.where(is_first, (slope == 0) & ~succeeds, result.zero_gradient),
            bad_gradient=result.bad_gradient | (progress.active & ~jnp.isfinite(slope)),
        )

    state = advance(attack, progress.state, examples, answers)
    best_margin = progress.best_margin
    return _Progress(
        state=state,
        result=result,
        active=progress.active & ~is_finished & ~jax.vmap(attack.exhausted)(state),
        best_margin=jnp.where(is_best, margin.astype(best_margin.dtype), best_margin),
        queries=progress.queries + 1,
    )
