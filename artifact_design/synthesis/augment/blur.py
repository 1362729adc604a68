"""Augmentations that lose detail. All repeat the image's edges, as zeros would darken them."""

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from artifact_design.synthesis.augment.scalar import Scalar

MOTION_RADIUS = 3  # In pixels, so a motion smears over at most 7.
GAUSSIAN_RADIUS = 4  # In pixels, which suits a sigma of up to 1.5.
_PATH_POINTS = 9


def motion_blur(
    image: Float[ArrayLike, "h w 3"], *, reach: Scalar, angle_rad: Scalar
) -> Float[Array, "h w 3"]:
    """Averages along a straight path through each pixel.

    Args:
        image: RGB values.
        reach: How far the path goes to each side, in pixels, up to `MOTION_RADIUS`.
        angle_rad: The path's direction: 0 is level, and pi / 4 falls to the right.
    """
    kernel = motion_kernel(reach=reach, angle_rad=angle_rad)
    padded = _with_repeated_edges(image, MOTION_RADIUS)
    return jax.scipy.signal.correlate(padded, kernel[..., None], mode="valid")


def motion_kernel(*, reach: Scalar, angle_rad: Scalar) -> Float[Array, "7 7"]:
    """The mean of the bilinear weights of points along `motion_blur`'s path."""
    path = reach * jnp.linspace(-1, 1, _PATH_POINTS)[:, None]
    offsets = jnp.arange(-MOTION_RADIUS, MOTION_RADIUS + 1)
    down = _tent(offsets - path * jnp.sin(angle_rad))
    across = _tent(offsets - path * jnp.cos(angle_rad))
    return (down[:, :, None] * across[:, None, :]).mean(0)


def gaussian_blur(image: Float[ArrayLike, "h w 3"], *, sigma: Scalar) -> Float[Array, "h w 3"]:
    """Blurs by a Gaussian of `sigma` pixels, which is cut off beyond `GAUSSIAN_RADIUS`."""
    padded = _with_repeated_edges(image, GAUSSIAN_RADIUS)
    return jnp.asarray(pix.gaussian_blur(padded, sigma, 2 * GAUSSIAN_RADIUS + 1, padding="VALID"))


def downsample(image: Float[ArrayLike, "h w 3"], *, factor: Scalar) -> Float[Array, "h w 3"]:
    """Shrinks the image to `1 / factor` of its width and height, and enlarges it again.

    The factor is at least 1. It need not be whole, and may be traced.
    """
    height, width, _ = np.shape(image)
    down = downsampling_matrix(height, factor=factor)
    across = downsampling_matrix(width, factor=factor)
    return jnp.einsum("ih,hwc,jw->ijc", down, image, across)


def downsampling_matrix(length: int, *, factor: Scalar) -> Float[Array, "length length"]:
    """`downsample` along one axis, by linear interpolation in both directions."""
    centres = np.arange(length) + 0.5
    # One row for each coarse pixel. Those beyond the shrunken image are zero.
    weights = _tent(centres / jnp.asarray(factor) - centres[:, None])
    shrink = weights / (weights.sum(1, keepdims=True) + 1e-9)
    enlarge = (weights / weights.sum(0)).T
    return enlarge @ shrink


def _tent(distance: ArrayLike) -> Array:
    """The weight that linear interpolation gives to a pixel at this distance."""
    return (1 - jnp.abs(distance)).clip(0)


def _with_repeated_edges(image: ArrayLike, margin: int) -> Array:
    return jnp.pad(image, [(margin, margin), (margin, margin), (0, 0)], mode="edge")
