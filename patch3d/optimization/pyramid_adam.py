"""How a patch moves given its gradient: Adam, on fine and coarse detail separately."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

_SIGMAS = (0.0, 1.5, 4.0)  # Of each level's blur, in texels of a patch that is 64 wide.


def _blurred(gradient: Float[Array, "*n r r 3"], sigma: float) -> Float[Array, "*n r r 3"]:
    if not sigma:
        return gradient
    lines = np.arange(gradient.shape[-2])
    weights = np.exp(-0.5 * ((lines[:, None] - lines) / (sigma * len(lines) / 64)) ** 2)
    matrix = np.where(weights > 1e-6, weights / weights.sum(1, keepdims=True), 0).astype(np.float32)
    return jnp.einsum("ih,...hwc,jw->...ijc", matrix, gradient, matrix)


def pyramid_adam(
    rate: optax.Schedule, momentum: float, coarse: float
) -> optax.GradientTransformation:
    """The sum of Adam's steps on the gradient and on two ever more blurred copies of it.

    Fine detail differs from pose to pose and drowns the coarse pattern that all poses
    share; with moments of its own, that pattern moves at full speed. Each level weighs
    `coarse` times the one before, so 0 gives plain Adam.
    """
    sigmas, adam = _SIGMAS if coarse else _SIGMAS[:1], optax.adam(rate, momentum)

    def update(gradient: Array, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, state = adam.update([_blurred(gradient, sigma) for sigma in sigmas], state)
        return sum(coarse**level * step for level, step in enumerate(steps)), state

    return optax.GradientTransformation(lambda patch: adam.init([patch] * len(sigmas)), update)
