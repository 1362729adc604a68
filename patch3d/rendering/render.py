"""Drawing a patch into an image: the applicator of the pose paper's Eq. 4."""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.checks import as_float, check_images, check_patch
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.warp import project
from patch3d.core.windows import crop, paste
from patch3d.rendering.conditions import Conditions, Shot
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera, Pose, bounding_box, patch_from_image

Patch = Float[Array, "_ph _pw _channels"]
"""RGB, or RGBA for a patch that does not fill its square."""

Window = tuple[int, ...]

_BLEED = 1  # Pixels beyond the bounding box that the anti-aliasing filter may reach.


class Backdrops(NamedTuple):
    """Photos, each with a draw of the conditions and its unclipped picture under them."""

    photos: Float[Array, "n h w c"]
    shots: Shot | None
    exposed: Float[Array, "n h w c"]

    @property
    def seen(self) -> Float[Array, "n h w c"]:
        """What the classifier sees without a patch."""
        return self.exposed if self.shots is None else self.exposed.clip(0, 1)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Rig:
    """What every picture of a patch shares: the camera, the patch's side and the conditions."""

    camera: Camera = Camera()
    side: float = DEFAULT_SIDE
    conditions: Conditions = Conditions()

    def __post_init__(self) -> None:
        _check_side(self.side)
        object.__setattr__(self, "side", float(self.side))

    def backdrops(self, key: PRNGKeyArray, images: Array, numbers: Int[Array, " n"]) -> Backdrops:
        """Each image's conditions depend on `key` and on its number alone."""
        photos = as_float(images)
        if self.conditions == Conditions():
            return Backdrops(photos, None, photos)
        shots = jax.vmap(lambda n: self.conditions.sample(jax.random.fold_in(key, n)))(numbers)
        return Backdrops(photos, shots, jax.vmap(self.conditions.expose)(shots, photos))

    def draw(
        self,
        patches: Any,
        backdrops: Backdrops,
        sources: Int[Array, " n"],
        poses: Pose,
        window: Window,
    ) -> tuple[Float[Array, "n wh ww c"], Int[Array, "n 2"]]:
        """A window around each patch, and its first row and column.

        `patches` is one for all poses, or one for each. Pose i is in backdrop `sources[i]`.
        """
        shape, conditions = backdrops.photos.shape[1:3], self.conditions
        patches = _as_seen_in(backdrops.photos, patches)
        geometry = (self.camera, self.side, shape, window, conditions.blur_radius)
        color, coverage, offsets = jax.vmap(
            lambda patch, pose: _layer(patch, pose, *geometry),
            (0 if patches.ndim == 4 else None, 0),
        )(patches, poses)
        behind = crop(backdrops.photos, sources, offsets, window)
        if backdrops.shots is None:
            return _rounded_in(behind * (1 - coverage) + color), offsets
        shots = jax.tree.map(lambda leaf: leaf[sources], backdrops.shots)
        change = color * shots.patch_light[:, None, None, None] - behind * coverage
        change = jax.vmap(partial(conditions.optics, shape=shape))(shots, change, offsets)
        return (crop(backdrops.exposed, sources, offsets, window) + change).clip(0, 1), offsets

    @jax.jit
    def pictures(
        self, patch: Patch, backdrops: Backdrops, sources: Int[Array, " n"], poses: Pose
    ) -> Float[Array, "n h w c"]:
        """As `draw`, but whole images."""
        return self.draw(patch, backdrops, sources, poses, backdrops.photos.shape[1:3])[0]

    def needed_pixels(self, extents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The rows and columns that patches of these extents may touch, wherever they lie."""
        return np.minimum(np.ceil(extents) + 1 + 2 * (_BLEED + self.conditions.blur_radius), shape)


def render_patch(
    patch: Float[ArrayLike, "ph pw channels"],
    image: Float[ArrayLike, "h w c"],
    pose: Pose,
    camera: Camera = Camera(),
    side: float = DEFAULT_SIDE,
) -> Float[Array, "h w c"]:
    """Draws a flat patch into one image. Differentiable in `patch`.

    Args:
        patch: Texture in [0, 1], stretched over a square. A fourth channel is its opacity.
        image: Background in [0, 1]. One of a single channel shows the patch's luma.
        pose: See `patch3d.geometry` for the conventions.
        camera: Pinhole intrinsics.
        side: The square's side, in the unit of the pose's position.

    Returns:
        The composite, or `image` unchanged if the patch faces away.
    """
    texture, background = check_patch(patch), as_float(check_images(image, "image", batched=False))
    _check_side(side)
    window = background.shape[:2]
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((pose, side))):
        with jax.ensure_compile_time_eval():
            extent = patch_extents(jax.tree.map(jnp.atleast_1d, pose), camera, side, window)[0]
        needed = Rig().needed_pixels(np.asarray(extent), window)
        window = round_window(needed, window, 32)  # Few shapes to compile.
    return _render(texture, background, pose, camera, side, window)


@jax.jit(static_argnames="window")
def _render(
    patch: Array, image: Array, pose: Pose, camera: Camera, side: float, window: Window
) -> Array:
    patch = _as_seen_in(image, patch)
    color, coverage, offset = _layer(patch, pose, camera, side, image.shape[:2], window, 0)
    behind = crop(image[None], jnp.zeros(1, int), offset[None], window)
    return paste(image[None], _rounded_in(behind * (1 - coverage) + color), offset[None])[0]


def _check_side(side: float) -> None:
    if not isinstance(side, jax.core.Tracer) and not 0 < side < math.inf:
        raise InputError(f"side is {side}; give a positive length")


def _as_seen_in(photos: Array, patches: Array) -> Array:
    """A grey photo shows a patch's luma. Any opacity stays in the last channel."""
    if photos.shape[-1] == 3:
        return patches
    return jnp.concatenate([luma(patches[..., :3]), patches[..., 3:]], -1)


def _layer(
    patch: Patch,
    pose: Pose,
    camera: Camera,
    side: float,
    shape: tuple[int, ...],
    window: Window,
    margin: int,
) -> tuple[Array, Array, Array]:
    """In a window around the patch: its colour times its coverage, the coverage, and the offset."""
    low, _ = bounding_box(pose, camera, side, shape)
    first = jnp.floor(jax.lax.stop_gradient(low)) - _BLEED - margin
    offset = jnp.clip(first, 0, np.subtract(shape, window)).astype(jnp.int32)
    texels = jnp.array([[patch.shape[1]], [patch.shape[0]], [1]])
    matrix = texels * patch_from_image(pose, camera, side, shape)
    if patch.shape[-1] in (1, 3):  # Grey or RGB, with no opacity.
        return *project(patch, matrix, window, offset), offset
    alpha = patch[..., -1:]
    layers, _ = project(jnp.dstack([patch[..., :-1] * alpha, alpha]), matrix, window, offset)
    return layers[..., :-1], layers[..., -1:], offset


def _rounded_in(composite: Array) -> Array:
    """Rounding may leave [0, 1] by an ulp; clipping that must not block a texel's gradient."""
    return composite + jax.lax.stop_gradient(composite.clip(0, 1) - composite)


@jax.jit(static_argnames="shape")
def patch_extents(
    poses: Pose, camera: Camera, side: float, shape: tuple[int, ...]
) -> Float[Array, "n 2"]:
    """The height and width of the patch in pixels, for each of a batch of poses."""
    low, high = jax.vmap(lambda pose: bounding_box(pose, camera, side, shape))(poses)
    return high - low


def round_window(needed: np.ndarray, shape: tuple[int, ...], multiple: int = 1) -> Window:
    return tuple(int(n) for n in np.minimum(np.ceil(needed / multiple) * multiple, shape))
