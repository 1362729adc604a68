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
    loss: Float[Array, ""]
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
        logits = victim.outputs(points, key)
        # A loss in half precision would round small changes, and small gradients, to nothing.
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        losses = jax.vmap(attack.loss)(logits, examples)
        return losses.sum(), Answer(logits, losses, None)

    if not attack.uses_gradient:
        return total(points)[1]
    gradient, answer = jax.grad(total, has_aux=True)(points)
    return answer._replace(gradient=gradient)


def advance(attack: Attack, states: Any, examples: Example, answers: Answer) -> Any:
    """One step for a batch. A gradient that is not finite moves nothing."""
    gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), answers.gradient)
    return jax.vmap(attack.step)(states, examples, answers._replace(gradient=gradient))


def iterate(attack: Attack, victim: Victim, examples: Example, queries: int) -> Any:
    """The states after a fixed number of queries, with no early stop: for use in training."""

    def run(some: Example) -> Any:
        def step(_: Array, states: Any) -> Any:
            return advance(attack, states, some, ask(attack, victim, states.point, some))

        return jax.lax.fori_loop(0, queries, step, jax.vmap(attack.start)(some))

    return map_on_devices(run, examples)


def select(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` over two pytrees; `condition` spans the leaves' leading axes."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(a))), a, b)

    return jax.tree.map(where, chosen, other)
