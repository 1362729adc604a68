"""Penalties for patterns that a printer or a camera cannot reproduce (Sharif et al., 2016)."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def non_printability(
    image: Float[Array, "*n h w 3"], palette: Float[Array, "colors 3"]
) -> Float[Array, "*n h w"]:
    """Each pixel's product of distances to the printable colours."""
    squared = ((image[..., None, :] - palette) ** 2).sum(-1)
    return jnp.sqrt(squared + 1e-20).prod(-1)  # The floor keeps the gradient finite on a colour.


def total_variation(image: Float[Array, "*n h w 3"]) -> Float[Array, "*n h w"]:
    """Each pixel's Euclidean difference from its neighbours below and to the right."""
    down = jnp.diff(image, axis=-3, append=image[..., -1:, :, :])
    across = jnp.diff(image, axis=-2, append=image[..., -1:, :])
    return jnp.sqrt((down**2 + across**2).sum(-1) + 1e-12)
