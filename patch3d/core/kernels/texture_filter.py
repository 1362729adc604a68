"""`texels.plain_filter`, with its texels gathered in the way that suits each kind of device."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from patch3d.core.texels import Tap, blend, gather, pixel_means, plain_filter

_TEXELS_PER_SAMPLE = 4  # The largest table of neighbourhoods that is worth building.


def fast_filter(
    texture: Float[Array, "th tw c"], rows: list[Tap], cols: list[Tap]
) -> Float[Array, "h w c"]:
    """Each pixel's colour, from the taps that `texels.box_taps` gives."""
    return jax.lax.platform_dependent(
        cpu=partial(filter_by_channel, texture, rows, cols),
        default=partial(filter_by_rows, texture, rows, cols),
    )


def filter_by_channel(
    texture: Float[Array, "th tw c"], rows: list[Tap], cols: list[Tap]
) -> Float[Array, "h w c"]:
    """A channel at a time, a CPU gathers and scatters two to three times as fast."""
    planes = jnp.moveaxis(texture, -1, 0)[..., None]
    color = jax.lax.map(lambda plane: pixel_means(blend(plane, rows, cols)[..., 0]), planes)
    return jnp.moveaxis(color, 0, -1)


def filter_by_rows(
    texture: Float[Array, "th tw c"], rows: list[Tap], cols: list[Tap]
) -> Float[Array, "h w c"]:
    """An accelerator pays for each index, so each sample gathers all its texels as one row.

    The taps that have weight are neighbours, and a table holds every texel's neighbourhood.
    Where that table would far outgrow the samples, each tap gathers a whole texel instead.
    """
    height, width, channels = texture.shape
    corners = rows[0].position * width + cols[0].position
    if height * width > _TEXELS_PER_SAMPLE * corners.size:
        return plain_filter(texture, rows, cols)
    padded = jnp.pad(texture, [(0, len(rows) - 1), (0, len(cols) - 1), (0, 0)])
    shifts = list(np.ndindex(len(rows), len(cols)))
    table = jnp.concatenate([padded[i : i + height, j : j + width] for i, j in shifts], -1)
    texels = gather(table, corners).reshape(*corners.shape, len(shifts), channels)
    weights = jnp.stack([rows[i].weight * cols[j].weight for i, j in shifts], -1)
    return pixel_means((texels * weights[..., None]).sum(-2))
