"""What an attack is: a per-image rule that picks the next point to ask the classifier about."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from patch3d.core.sharding import map_on_devices
from patch3d.victims.classifier import Classifier

Image = Float[Array, "h w c"]


class Example(NamedTuple):
    """One image under attack, with its own key.

    `target` is the class that a loss aims at, or the output that it moves away from;
    `mask` is where stickers lie.
    """

    key: PRNGKeyArray
    image: Image
    label: Int[Array, ""]
    target: Any = None
    mask: Any = None


def drawn(distribution: Callable[..., Array], example: Example, **limits: float) -> Image:
    """Noise of the image's shape. Drawn flat, as a CPU cannot vectorise over three channels."""
    return distribution(example.key, (example.image.size,), **limits).reshape(example.image.shape)


class Answer(NamedTuple):
    """The classifier's output at the point asked about, and the attack's loss and its gradient."""

    logits: Float[Array, " classes"]
    loss: Float[Array, ""]
    gradient: Any


Loss = Callable[[Float[Array, " classes"], Example], Float[Array, ""]]
"""A function that the attacker maximises."""


class Threat(Protocol):
    """The set of images that the attacker may choose from."""

    def random_point(self, example: Example) -> Image:
        """A start inside the set."""

    def direction(self, gradient: Image) -> Image:
        """The unit step of steepest ascent."""

    def project(self, point: Image, example: Example) -> Image:
        """A nearby point of the set."""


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
    attack: Attack, classifier: Classifier, points: Array, examples: Example, key: Any = None
) -> Answer:
    """One batched pass of the classifier; `key` is for a randomised one."""

    def total(points: Array) -> tuple[Array, Answer]:
        logits = classifier.logits(points, key)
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


def iterate(attack: Attack, classifier: Classifier, examples: Example, queries: int) -> Any:
    """The states after a fixed number of queries, with no early stop: for use in training."""

    def run(some: Example) -> Any:
        def step(_: Array, states: Any) -> Any:
            return advance(attack, states, some, ask(attack, classifier, states.point, some))

        return jax.lax.fori_loop(0, queries, step, jax.vmap(attack.start)(some))

    return map_on_devices(run, examples)


def select(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` over two pytrees; `condition` spans the leaves' leading axes."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(jnp.ndim(condition), jnp.ndim(a))), a, b)

    return jax.tree.map(where, chosen, other)
