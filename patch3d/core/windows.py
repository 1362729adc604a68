"""Cutting and pasting windows of one size at a different place in each image."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int


@jax.jit(static_argnames="shape")
def crop(
    images: Float[Array, "m h w c"],
    sources: Int[Array, " n"],
    offsets: Int[Array, "n 2"],
    shape: tuple[int, ...],
) -> Float[Array, "n wh ww c"]:
    """Cuts window `i` out of image `sources[i]` at `offsets[i]` (row, column)."""

    def one(source: Array, offset: Array) -> Array:
        start = (source, offset[0], offset[1], jnp.zeros_like(source))
        return lax.dynamic_slice(images, start, (1, *shape, images.shape[-1]))[0]

    return jax.vmap(one)(sources.astype(offsets.dtype), offsets)


@jax.jit
def paste(
    images: Float[Array, "n h w c"],
    windows: Float[Array, "n wh ww c"],
    offsets: Int[Array, "n 2"],
) -> Float[Array, "n h w c"]:
    """Writes each window into its image, which it must lie inside."""

    def one(image: Array, window: Array, offset: Array) -> Array:
        start = (offset[0], offset[1], jnp.zeros_like(offset[0]))
        return lax.dynamic_update_slice(image, window.astype(image.dtype), start)

    return jax.vmap(one)(images, windows, offsets)
