"""How well a printer can reproduce a pattern."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def non_printability(
    image: Float[Array, "h w 3"], palette: Float[Array, "colors 3"]
) -> Float[Array, "h w"]:
    """Each pixel's product of distances to the printable colours (Sharif et al., 2016)."""
    squared = ((image[..., None, :] - palette) ** 2).sum(-1)
    return jnp.sqrt(squared + 1e-20).prod(-1)  # The floor keeps the gradient finite on a colour.
