"""Augmentations that put a shadow, fog or rain over the scene.

Positions run from -0.5 to 0.5 across the image, with x to the right and y downwards. As in
dm-pix, `channel_axis` says which of the image's three axes holds red, green and blue.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from artifact_design.synthesis.augment.scalar import Scalar

_SHADOW_SHARPNESS = 12  # A shadow's edge fades over this part of the image: one twelfth.
_FOG_GREY = 0.75
_FOG_AT_CENTRE = 0.85  # The share of the density at half height, which leaves room for a slope.
_RAIN_GREY = 0.85
_STREAK_SHARPNESS = 5  # A streak fades out within a fifth of a lane on each side.
_DASHES = 2.2  # In each lane, from the top of the image to its bottom.
_DASH_LENGTH = 0.45  # As a share of the distance from one dash's start to the next one's.


def shadow(
    image: Float[ArrayLike, "*shape"],
    *,
    depth: Scalar,
    angle_rad: Scalar,
    offset: Scalar,
    channel_axis: int = -1,
) -> Float[Array, "*shape"]:
    """Darkens all that lies beyond a straight, soft edge.

    Args:
        depth: The share of the light that the shadow takes away.
        angle_rad: The side on which the shadow lies: 0 is the right, and pi / 2 the bottom.
        offset: The edge's distance from the centre towards that side, as a share of the image.
    """
    x, y = _positions(image, channel_axis)
    beyond_edge = x * jnp.cos(angle_rad) + y * jnp.sin(angle_rad) - offset
    cover = jnp.clip(0.5 + _SHADOW_SHARPNESS * beyond_edge, 0, 1)
    return jnp.asarray(image) * (1 - depth * cover)


def fog(
    image: Float[ArrayLike, "*shape"],
    *,
    density: Scalar,
    slope: Scalar,
    channel_axis: int = -1,
) -> Float[Array, "*shape"]:
    """Blends towards a light grey, by the share `density * (0.85 + slope * y)`.

    Args:
        density: 0 is clear, and 1 hides most of the scene.
        slope: How much thicker the fog is at the bottom than at the top.
    """
    image = jnp.asarray(image)
    _, y = _positions(image, channel_axis)
    return image + (_FOG_GREY - image) * density * (_FOG_AT_CENTRE + slope * y)


def rain(
    image: Float[ArrayLike, "*shape"],
    *,
    opacity: Scalar,
    slant: Scalar,
    lanes: Scalar,
    lane_phase: Scalar,
    stagger: Scalar,
    dash_phase: Scalar,
    channel_axis: int = -1,
) -> Float[Array, "*shape"]:
    """Draws light dashes in parallel, slanted lanes.

    Args:
        opacity: The opacity in the middle of a dash, from 0 to 1.
        slant: How far a lane moves left from top to bottom, as a share of the width.
        lanes: The number of lanes across the image.
        lane_phase: Moves all lanes left, by this many lanes.
        stagger: Lane i's dashes move up by `stagger * i**2` periods, so that no rows form.
        dash_phase: Moves all dashes up, by this many periods.
    """
    image = jnp.asarray(image)
    x, y = _positions(image, channel_axis)
    across = (x + slant * y) * lanes + lane_phase
    lane = jnp.round(across)
    along = _DASHES * y + stagger * lane**2 + dash_phase
    streak = (1 - _STREAK_SHARPNESS * jnp.abs(across - lane)).clip(0)
    in_dash = along - jnp.floor(along) < _DASH_LENGTH
    return image + (_RAIN_GREY - image) * opacity * (streak * in_dash)


def _positions(image: ArrayLike, channel_axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's x and y, shaped to broadcast against the image."""
    height, width = np.delete(np.shape(image), channel_axis)
    x = np.linspace(-0.5, 0.5, width)[None, :]
    y = np.linspace(-0.5, 0.5, height)[:, None]
    return np.expand_dims(x, channel_axis), np.expand_dims(y, channel_axis)
