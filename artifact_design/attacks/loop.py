"""Running an attack on many images, each only until it is broken."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from artifact_design.attacks.base import Answer, Attack, advance, ask, select
from artifact_design.attacks.losses import margin
from artifact_design.threats.threat import Example
from patch3d.core.sharding import map_on_devices
from patch3d.goals.goal import verdicts
from patch3d.victims.classifier import Classifier

_ROUND = {True: 8, False: 32}  # Queries between refills of the batch, with gradients and without.
_SLACK = 1e-6  # Rounding that projection may leave.
_CLEAR = 1e-4  # A margin, relative to the logits, that float32's rounding will not undo.


class Found(NamedTuple):
    """Per image: the most clearly wrong point within the threat (else the image); what was seen."""

    adversarial: Array
    zero_gradient: Array  # At the first query.
    bad_gradient: Array  # Not finite, at any query.


class _Slot(NamedTuple):
    state: Any
    found: Found
    lead: Array  # The wrong class's margin at the adversarial point.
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
    stop_early: bool = True,
) -> Found:
    """Attacks the pending examples, `batch_size` at a time, in one loop on each device.

    Every few queries the batch is refilled with the unbroken examples that have
    had the fewest, so it stays full until the end. A randomised classifier's
    answers are averaged over `passes`, and its attacks never stop early: it may
    have erred by luck. Without `stop_early`, no attack ends before its budget does.
    """

    def averaged(points: Array, examples: Example, queries: Array) -> Answer:
        if not classifier.randomized:
            return ask(attack, classifier, points, examples)
        keys = jax.random.split(jax.random.fold_in(examples.key[0], ~queries[0]), passes)
        answers = jax.lax.map(lambda key: ask(attack, classifier, points, examples, key), keys)
        return jax.tree.map(lambda leaf: leaf.mean(0), answers)

    def query(slots: _Slot, examples: Example) -> _Slot:
        points, found = slots.state.point, slots.found
        answers = averaged(points, examples, slots.queries)
        inside = jax.vmap(attack.threat.project)(points, examples)
        allowed = jnp.abs(inside - points).max((1, 2, 3)) <= _SLACK
        wrong = slots.active & allowed & verdicts(examples.goal, answers.outputs)
        lead = jax.vmap(margin)(answers.outputs, examples)
        broken = wrong & ~(lead < _CLEAR * jnp.abs(answers.outputs).max(-1))
        broken &= stop_early & (not classifier.randomized)
        clearer = wrong & ~(lead < slots.lead)  # A NaN output is as wrong as any.
        found = found._replace(adversarial=select(clearer, inside, found.adversarial))
        if attack.uses_gradient:
            steepest = jnp.abs(answers.gradient).sum((1, 2, 3))
            found = found._replace(
                zero_gradient=jnp.where(
                    slots.queries == 0, (steepest == 0) & ~wrong, found.zero_gradient
                ),
                bad_gradient=found.bad_gradient | (slots.active & ~jnp.isfinite(steepest)),
            )
        state = advance(attack, slots.state, examples, answers)
        active = slots.active & ~broken & ~jax.vmap(attack.exhausted)(state)
        best_lead = jnp.where(clearer, lead.astype(slots.lead.dtype), slots.lead)
        return _Slot(state, found, best_lead, slots.queries + 1, active)

    def one_round(examples: Example, slots: _Slot) -> _Slot:
        waiting = jnp.where(slots.active, slots.queries, jnp.iinfo(jnp.int32).max)
        chosen = jnp.argsort(waiting)[:batch_size]
        batch, some = jax.tree.map(lambda leaf: leaf[chosen], (slots, examples))
        _, batch = jax.lax.while_loop(
            lambda carry: (carry[0] < _ROUND[attack.uses_gradient]) & carry[1].active.any(),
            lambda carry: (carry[0] + 1, query(carry[1], some)),
            (0, batch),
        )
        return jax.tree.map(lambda leaf, part: leaf.at[chosen].set(part), slots, batch)

    def run(some: tuple[Example, Array]) -> Found:
        examples, pending = some
        no = jnp.zeros_like(pending)
        states, found = jax.vmap(attack.start)(examples), Found(examples.image, no, no)
        lead = jnp.full(len(pending), -jnp.inf, jnp.float32)
        slots = _Slot(states, found, lead, no.astype(jnp.int32), pending)
        step = partial(one_round, examples)
        return jax.lax.while_loop(lambda slots: slots.active.any(), step, slots).found

    return map_on_devices(run, (examples, pending))
