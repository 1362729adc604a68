"""What an attack is: a per-image rule that picks the next point to ask the victim about."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from artifact_design.threats.threat import Example, Threat
from patch3d.core.sharding import map_on_devices
from patch3d.victims.victim import Victim


class Answer(NamedTuple):
    """The victim's outputs at the point asked about, and the attack's loss and its gradient."""

    outputs: Any
    loss: Array
    gradient: Any


Loss = Callable[[Any, Example], Float[Array, ""]]
"""A function that the attacker maximises."""


class Attack(Protocol):
    """A pytree. Its states are named tuples whose `point` is the next to ask about."""

    @property
    def threat(self) -> Threat: ...

    @property
    def loss(self) -> Loss: ...

    @property
    def uses_gradient(self) -> bool: ...

    def start(self, example: Example) -> Any:
        """The first state."""

    def step(self, state: Any, example: Example, answer: Answer) -> Any:
        """The next state, given the answer at `state.point`."""

    def exhausted(self, state: Any) -> Bool[Array, ""]:
        """Whether the budget is spent, so that `state.point` is not to be asked about."""


def ask(
    attack: Attack, victim: Victim, points: Array, examples: Example, key: Any = None
) -> Answer:
    """One batched pass of the victim; `key` is for a randomised one."""

    def total(points: Array) -> tuple[Array, Answer]:
        outputs = jax.tree.map(_at_least_float32, victim.outputs(points, key))
        losses = jax.vmap(attack.loss)(outputs, examples)
        return losses.sum(), Answer(outputs, losses, gradient=None)

    if not attack.uses_gradient:
        _, answer = total(points)
        return answer
    gradient, answer = jax.grad(total, has_aux=True)(points)
    return answer._replace(gradient=gradient)


def _at_least_float32(outputs: Array) -> Array:
    """A loss in half precision would round small changes, and small gradients, to nothing."""
    return outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))


def advance(attack: Attack, states: Any, examples: Example, answers: Answer) -> Any:
    """One step for a batch. A gradient that is not finite moves nothing."""
    gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), answers.gradient)
    return jax.vmap(attack.step)(states, examples, answers._replace(gradient=gradient))


def iterate(attack: Attack, victim: Victim, examples: Example, queries: int) -> Any:
    """The states after a fixed number of queries, with no early stop: for use in training."""

    def run(shard: Example) -> Any:
        def step(_: Any, states: Any) -> Any:
            answers = ask(attack, victim, states.point, shard)
            return advance(attack, states, shard, answers)

        return jax.lax.fori_loop(0, queries, step, jax.vmap(attack.start)(shard))

    return map_on_devices(run, examples)


def select(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` over two pytrees; `condition` spans the leaves' leading axes."""

    def where(if_true: Any, if_false: Any) -> Array:
        trailing_axes = range(jnp.ndim(condition), jnp.ndim(if_true))
        return jnp.where(jnp.expand_dims(condition, trailing_axes), if_true, if_false)

    return jax.tree.map(where, chosen, other)
