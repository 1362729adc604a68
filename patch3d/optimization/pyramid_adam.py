"""How a patch moves given its gradient: Adam, on fine and coarse detail separately."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from patch3d.core.blur import renormalized_gaussian_matrix

_SIGMAS = (0.0, 1.5, 4.0)  # Of each level's blur, in texels of a patch of the width below.
_REFERENCE_WIDTH = 64
_NEGLIGIBLE = 1e-6  # Of a blur's central weight. Far smaller ones would be slow denormals.


def pyramid_adam(
    rate: optax.Schedule, momentum: float, coarse: float
) -> optax.GradientTransformation:
    """The sum of Adam's steps on the gradient and on two ever more blurred copies of it.

    Fine detail differs from pose to pose and drowns the coarse pattern that all poses
    share. With moments of its own, that pattern moves at full speed.

    Args:
        rate: Adam's learning rate at each step.
        momentum: The decay rate of Adam's first moment.
        coarse: The weight of each level relative to the one before. 0 gives plain Adam.
    """
    sigmas = _SIGMAS if coarse else _SIGMAS[:1]
    adam = optax.adam(rate, momentum)

    def init(patch: Array) -> Any:
        return adam.init([patch] * len(sigmas))

    def update(gradient: Array, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, state = adam.update([_blurred(gradient, sigma) for sigma in sigmas], state)
        return sum(coarse**level * step for level, step in enumerate(steps)), state

    return optax.GradientTransformation(init, update)


def _blurred(gradient: Float[Array, "*n r r 3"], sigma: float) -> Float[Array, "*n r r 3"]:
    if not sigma:
        return gradient
    width = gradient.shape[-2]
    sigma_texels = sigma * width / _REFERENCE_WIDTH
    weights = np.asarray(renormalized_gaussian_matrix(np.arange(width), width, sigma_texels))
    matters = weights > _NEGLIGIBLE * weights.diagonal()[:, None]
    matrix = np.where(matters, weights, 0).astype(np.float32)
    return jnp.einsum("ih,...hwc,jw->...ijc", matrix, gradient, matrix)
