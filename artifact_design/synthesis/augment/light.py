"""Augmentations of exposure and colour. None of them clips its result to [0, 1]."""

import dm_pix as pix
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from artifact_design.synthesis.augment.scalar import Scalar


def darken(image: Float[ArrayLike, "*shape"], *, gain: Scalar) -> Float[Array, "*shape"]:
    """Multiplies every value by `gain`, as a shorter exposure does."""
    return jnp.asarray(image) * gain


def brighten(image: Float[ArrayLike, "*shape"], *, delta: Scalar) -> Float[Array, "*shape"]:
    """Adds `delta` to every value, on the scale where white is 1, as glare does."""
    return jnp.asarray(pix.adjust_brightness(jnp.asarray(image), delta))


def lower_contrast(image: Float[ArrayLike, "h w 3"], *, loss: Scalar) -> Float[Array, "h w 3"]:
    """Moves each value the share `loss` of the way to its channel's mean."""
    return jnp.asarray(pix.adjust_contrast(jnp.asarray(image), factor=1 - loss))


def color_cast(
    image: Float[ArrayLike, "h w 3"], *, gains: Float[ArrayLike, "3"]
) -> Float[Array, "h w 3"]:
    """Multiplies red, green and blue by their `gains`, as a wrong white balance does."""
    return jnp.asarray(image) * gains
