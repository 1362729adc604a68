"""Drawing one patch into one image: the applicator of the pose paper's Eq. 4."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from patch3d.core.checks import as_float, check_images, check_patch
from patch3d.core.windows import crop, paste
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera, Pose
from patch3d.rendering.rig import Rig, WindowShape, as_seen_in, round_window

_WINDOW_MULTIPLE = 32  # Each shape of window is compiled apart, so there should be few.


def render_patch(
    patch: Float[ArrayLike, "ph pw channels"] | Any,
    image: Float[ArrayLike, "h w c"] | Any,
    pose: Pose,
    camera: Camera = Camera(),
    side: float | Array = DEFAULT_SIDE,
) -> Float[Array, "h w c"]:
    """Draws a flat patch into one image (pose paper, Eq. 4).

    The camera looks along +z, with x to the right and y down. Pixel (row, column) is centred at
    (column + 0.5, row + 0.5), and shows the mean of the texels that it sees. The function is
    differentiable in `patch`, and works under `jit` and `vmap`.

    Args:
        patch: The texture in [0, 1], stretched over a square. A fourth channel is its opacity.
        image: The background in [0, 1]. If it has one channel, it shows the patch's luma.
        pose: The angles in degrees about the patch's centre, and that centre's position.
        camera: Pinhole intrinsics.
        side: The square's side, in the unit of the pose's position.

    Returns:
        The composite, or `image` unchanged if the patch faces away.
    """
    texture = check_patch(patch)
    background = as_float(check_images(image, "image", batched=False))
    window = _window(pose, Rig(camera, side), background.shape[:2])
    return _render(texture, background, pose, camera, side, window)


def _window(pose: Pose, rig: Rig, shape: tuple[int, ...]) -> WindowShape:
    """A window that holds the patch. If the pose is not known yet, it is the whole image."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((pose, rig.side))):
        return shape
    with jax.ensure_compile_time_eval():
        (extent,) = rig.extents(jax.tree.map(jnp.atleast_1d, pose), shape)
    return round_window(rig.needed_pixels(extent, shape), shape, _WINDOW_MULTIPLE)


@jax.jit(static_argnames="window")
def _render(
    patch: Array, image: Array, pose: Pose, camera: Camera, side: Any, window: WindowShape
) -> Array:
    layer = Rig(camera, side).layer(as_seen_in(image, patch), pose, image.shape[:2], window)
    offsets = layer.offset[None]
    behind = crop(image[None], jnp.zeros(1, int), offsets, window)
    return paste(image[None], layer.over(behind), offsets)[0]
