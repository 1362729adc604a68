"""Drawing a patch into an image: the applicator of the pose paper's Eq. 4."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from patch3d.core.checks import as_float, check_images
from patch3d.core.warp import project
from patch3d.geometry import DEFAULT_SIDE, Camera, Pose, bounding_box, patch_from_image

_BLEED = 1  # Pixels beyond the bounding box that the anti-aliasing filter may reach.


def render_patch(
    patch: Float[ArrayLike, "ph pw 3"],
    image: Float[ArrayLike, "h w 3"],
    pose: Pose,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
) -> Float[Array, "h w 3"]:
    """Draws a flat square patch into one image. Differentiable in `patch`.

    Args:
        patch: Texture in [0, 1], stretched over the square.
        image: Background in [0, 1].
        pose: See `patch3d.geometry` for the conventions.
        camera: Pinhole intrinsics.
        side: The patch's side, in the unit of the pose's position.

    Returns:
        The composite, or `image` unchanged if the patch faces away.
    """
    texture = as_float(check_images(patch, "patch", batched=False))
    background = as_float(check_images(image, "image", batched=False))
    check_side(side)
    window = background.shape[:2]
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((pose, side))):
        with jax.ensure_compile_time_eval():
            extent = patch_extents(jax.tree.map(jnp.atleast_1d, pose), camera, side, window)[0]
        window = window_shape(np.asarray(extent), window, multiple=32)  # Few shapes to compile.
    return _render(texture, background, pose, camera, side, window)


@jax.jit(static_argnames="window")
def _render(
    patch: Array, image: Array, pose: Pose, camera: Camera, side: float, window: tuple[int, ...]
) -> Array:
    pixels, offset = render_window(patch, image, pose, camera, side, window)
    return jax.lax.dynamic_update_slice(image, pixels.astype(image.dtype), (*offset, 0 * offset[0]))


def check_side(side: float) -> None:
    if not isinstance(side, jax.core.Tracer) and not 0 < side < math.inf:
        raise ValueError(f"side is {side}; give a positive length")


def render_window(
    patch: Float[Array, "ph pw 3"],
    image: Float[Array, "h w 3"],
    pose: Pose,
    camera: Camera,
    side: float,
    window: tuple[int, ...],
) -> tuple[Float[Array, "wh ww 3"], Int[Array, "2"]]:
    """Draws only a window around the patch; returns it, and its first row and column."""
    shape = image.shape[:2]
    low, _ = bounding_box(pose, camera, side, shape)
    last = np.subtract(shape, window)
    offset = jnp.clip(jnp.floor(jax.lax.stop_gradient(low)) - _BLEED, 0, last).astype(jnp.int32)
    texels = jnp.array([[patch.shape[1]], [patch.shape[0]], [1]])
    color, coverage = project(
        patch, texels * patch_from_image(pose, camera, side, shape), window, offset
    )
    behind = jax.lax.dynamic_slice(image, (*offset, 0 * offset[0]), (*window, 3))
    composite = behind * (1 - coverage) + color
    # Rounding may leave [0, 1] by an ulp. Clipping it must not block a saturated texel's gradient.
    return composite + jax.lax.stop_gradient(composite.clip(0, 1) - composite), offset


@jax.jit(static_argnames="shape")
def patch_extents(
    poses: Pose, camera: Camera, side: float, shape: tuple[int, ...]
) -> Float[Array, "n 2"]:
    """The height and width of the patch in pixels, for each of a batch of poses."""
    low, high = jax.vmap(lambda pose: bounding_box(pose, camera, side, shape))(poses)
    return high - low


def needed_pixels(extents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The rows and columns that patches of these extents may touch."""
    return np.minimum(np.ceil(extents) + 1 + 2 * _BLEED, shape)


def window_shape(extent: np.ndarray, shape: tuple[int, ...], multiple: int = 1) -> tuple[int, ...]:
    """The window that holds a patch of this extent wherever it lies in the image."""
    needed = needed_pixels(extent, shape)
    return tuple(int(n) for n in np.minimum(np.ceil(needed / multiple) * multiple, shape))
