"""Augmentations that add a sensor's noise, independently to each pixel and channel."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from artifact_design.synthesis.augment.scalar import Scalar


def speckle(
    key: PRNGKeyArray, image: Float[ArrayLike, "*shape"], *, sigma: Scalar
) -> Float[Array, "*shape"]:
    """Adds Gaussian noise whose standard deviation is `sigma` times the value that it falls on."""
    image = jnp.asarray(image)
    return image + sigma * image * jax.random.normal(key, image.shape)


def gaussian_noise(
    key: PRNGKeyArray, image: Float[ArrayLike, "*shape"], *, sigma: Scalar
) -> Float[Array, "*shape"]:
    """Adds Gaussian noise of standard deviation `sigma`, on the scale where white is 1."""
    image = jnp.asarray(image)
    return image + sigma * jax.random.normal(key, image.shape)
