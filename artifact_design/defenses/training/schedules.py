"""The optimisers and learning-rate schedules that the recipes are made of."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

_MOMENTUM = 0.9


def warmup_steps(steps: int) -> int:
    """The steps over which `one_cycle` rises: 2.5% of them."""
    return steps // 40


def one_cycle(peak: float, steps: int) -> optax.Schedule:
    """Rises from a quarter of `peak` to `peak`, then falls by a cosine to 1/40,000 of it."""
    return optax.warmup_cosine_decay_schedule(
        init_value=peak / 4,
        peak_value=peak,
        warmup_steps=warmup_steps(steps),
        decay_steps=steps,
        end_value=peak / 4e4,
    )


def stepped(peak: float, steps: int, drop_at: float) -> optax.Schedule:
    """Stays at `peak` for the share `drop_at` of the steps, and then at a tenth of it."""
    return optax.piecewise_constant_schedule(peak, {drop_at * steps: 0.1})


def sgd(rate: optax.Schedule, decay: float, nesterov: bool = False) -> optax.GradientTransformation:
    """SGD with momentum as in PyTorch: weight decay joins the gradient, also of batch norms."""
    return optax.chain(
        optax.add_decayed_weights(decay), optax.sgd(rate, _MOMENTUM, nesterov=nesterov)
    )


def in_turn(
    first: optax.GradientTransformation, second: optax.GradientTransformation, switch: int
) -> optax.GradientTransformation:
    """Uses `first` for `switch` steps, and then `second` from its own fresh state."""

    def init(params: Any) -> tuple[Any, ...]:
        # Checkpoints store this as a plain tuple.
        return jnp.int32(0), first.init(params), second.init(params)

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, first_state, second_state = state

        def by_first() -> tuple[Any, ...]:
            updates, new_state = first.update(gradient, first_state, params)
            return updates, new_state, second_state

        def by_second() -> tuple[Any, ...]:
            updates, new_state = second.update(gradient, second_state, params)
            return updates, first_state, new_state

        updates, new_first, new_second = jax.lax.cond(step < switch, by_first, by_second)
        return updates, (step + 1, new_first, new_second)

    return optax.GradientTransformation(init, update)
