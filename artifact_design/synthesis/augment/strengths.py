"""Choosing which augmentations an image gets, and how strongly."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

GEOMETRY = ("rotation", "shift_zoom", "perspective")
WEATHER = ("shadow", "fog", "rain")
LIGHT = ("darken", "brighten", "contrast", "color_cast")
BLUR = ("motion_blur", "gaussian_blur", "downsample")
NOISE = ("speckle", "gaussian_noise")
AUGMENTATIONS = GEOMETRY + WEATHER + LIGHT + BLUR + NOISE
MAX_FURTHER = 7  # The most augmentations that an image gets beside its leading one.


def sample_strengths(key: PRNGKeyArray, leading: Int[ArrayLike, ""]) -> Float[Array, "15"]:
    """Draws one image's strengths, in the order of `AUGMENTATIONS`.

    The augmentation whose index is `leading`, and from 0 to 7 others, get a strength that is
    uniform in [0, 1]. The rest get 0, which leaves an image as it is.
    """
    count = len(AUGMENTATIONS)
    draws = jax.random.uniform(key, (2 * count + 1,))
    priority = jnp.where(jnp.arange(count) == leading, -1, draws[:count])
    rank = (priority[None, :] < priority[:, None]).sum(1)
    further = jnp.floor(draws[-1] * (MAX_FURTHER + 1))
    return jnp.where(rank <= further, draws[count:-1], 0)
