"""Augmentations that move the camera. All interpolate bilinearly, and repeat the image's edges."""

from typing import cast

import dm_pix as pix
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from artifact_design.synthesis.augment.scalar import Scalar
from patch3d.core.warp import compose, resample


def rotate(image: Float[ArrayLike, "h w 3"], *, angle_rad: Scalar) -> Float[Array, "h w 3"]:
    """Turns the picture anticlockwise about its centre."""
    # dm-pix annotates the angle as a float, but takes a traced one too.
    turned = pix.rotate(jnp.asarray(image), cast(float, angle_rad), mode="nearest")
    return jnp.asarray(turned)


def shift_zoom(
    image: Float[ArrayLike, "h w 3"], *, zoom: Scalar, left: Scalar, up: Scalar
) -> Float[Array, "h w 3"]:
    """Moves the picture, and then enlarges it about the centre.

    Args:
        image: RGB values.
        zoom: The enlargement, where 0.1 is 10% and 0 is none.
        left: How far the picture moves, as a share of the width.
        up: How far the picture moves, as a share of the height.
    """
    image = jnp.asarray(image)
    size = np.array(image.shape)
    centre = (size - 1) / 2
    scales = jnp.array([1 / (1 + zoom), 1 / (1 + zoom), 1])
    offset = centre - scales * centre + jnp.array([up, left, 0]) * size
    return jnp.asarray(pix.affine_transform(image, scales, offset=offset, mode="nearest"))


def perspective(
    image: Float[ArrayLike, "h w 3"],
    *,
    tilt: Scalar,
    pan: Scalar,
    shear: Scalar,
    squeeze: Scalar,
) -> Float[Array, "h w 3"]:
    """Shows the picture as from a slanted view.

    With x and y running from -0.5 to 0.5, the result at (x, y) is the image at
    ((1 + squeeze) x + shear y, y) / (1 + pan x + tilt y).
    """
    return change_view(image, tilt=tilt, pan=pan, shear=shear, squeeze=squeeze)


def change_view(
    image: Float[ArrayLike, "h w 3"],
    *,
    angle_rad: Scalar = 0.0,
    zoom: Scalar = 0.0,
    left: Scalar = 0.0,
    up: Scalar = 0.0,
    tilt: Scalar = 0.0,
    pan: Scalar = 0.0,
    shear: Scalar = 0.0,
    squeeze: Scalar = 0.0,
) -> Float[Array, "h w 3"]:
    """`shift_zoom`, `rotate` and `perspective` in one warp, since each interpolation blurs.

    The arguments are theirs. Lengths are shares of the width and the height, so an oblong image
    turns as if it had been stretched to a square.
    """
    image = jnp.asarray(image)
    height, width, _ = image.shape
    cos = jnp.cos(angle_rad) / (1 + zoom)
    sin = jnp.sin(angle_rad) / (1 + zoom)
    similarity = jnp.array([[cos, -sin, left], [sin, cos, up], [0, 0, 1]])
    slanting = jnp.array([[1 + squeeze, shear, 0], [0, 1, 0], [pan, tilt, 1]])
    pixels_from_centred = np.array([[width, 0, width / 2], [0, height, height / 2], [0, 0, 1]])
    centred_from_pixels = np.linalg.inv(pixels_from_centred)
    centred_source = compose(compose(similarity, slanting), jnp.asarray(centred_from_pixels))
    return resample(image, compose(jnp.asarray(pixels_from_centred), centred_source))
