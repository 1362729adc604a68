"""The optimisers and learning-rate schedules that the defences' recipes are made of."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def one_cycle(peak: float, steps: int) -> optax.Schedule:
    """From a quarter of `peak` up to it over 2.5% of the steps, then down to 1/40,000 of it."""
    return optax.warmup_cosine_decay_schedule(peak / 4, peak, steps // 40, steps, peak / 4e4)


def stepped(peak: float, steps: int, *drops: float) -> optax.Schedule:
    """Falls to a tenth at each of these shares of the steps."""
    return lambda step: peak * 0.1 ** sum(jnp.int32(step >= share * steps) for share in drops)


def sgd(rate: optax.Schedule, decay: float, nesterov: bool = False) -> optax.GradientTransformation:
    """As PyTorch's, with momentum 0.9: the decay joins the gradient, batch norms included."""
    return optax.chain(optax.add_decayed_weights(decay), optax.sgd(rate, 0.9, nesterov=nesterov))


def in_turn(
    first: optax.GradientTransformation, second: optax.GradientTransformation, switch: int
) -> optax.GradientTransformation:
    """`first` for `switch` steps, then `second` from its own fresh state."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, early, late = state

        def by_first() -> tuple[Any, ...]:
            return *first.update(gradient, early, params), late

        def by_second() -> tuple[Any, ...]:
            updates, new = second.update(gradient, late, params)
            return updates, early, new

        updates, *states = jax.lax.cond(step < switch, by_first, by_second)
        return updates, (step + 1, *states)

    return optax.GradientTransformation(
        lambda params: (jnp.int32(0), first.init(params), second.init(params)), update
    )
