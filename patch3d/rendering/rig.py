"""Drawing patches into windows of photos, under a camera's conditions (pose paper, Eq. 4).

A window is a rectangle of pixels around the patch. Only it is drawn, and a victim that knows its
own layers recomputes only what it affects.
"""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.checks import as_float
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.warp import project
from patch3d.core.windows import crop
from patch3d.rendering.conditions import Conditions, Shot
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera, Pose, bounding_box, patch_from_image

WindowShape = tuple[int, ...]
"""A window's height and width in pixels."""

_BLEED = 1  # Pixels beyond the bounding box that the anti-aliasing filter may reach.


class Backdrops(NamedTuple):
    """Photos that are ready to receive patches.

    Attributes:
        photos: As floats in [0, 1].
        shots: Each photo's draw of the conditions, or None if the conditions change nothing.
        exposed: Each photo under its conditions, before the sensor clips it.
    """

    photos: Float[ArrayLike, "n h w c"]
    shots: Shot | None
    exposed: Float[ArrayLike, "n h w c"]

    @property
    def shape(self) -> tuple[int, ...]:
        """The photos' height and width."""
        return np.shape(self.photos)[1:3]

    @property
    def seen(self) -> Any:
        """What the victim sees without a patch."""
        return self.exposed if self.shots is None else jnp.clip(self.exposed, 0, 1)


class Layer(NamedTuple):
    """A projected patch in its window, or a batch of them.

    Attributes:
        color: The patch's colour, already multiplied by `coverage`.
        coverage: The share of each pixel that the patch hides.
        offset: The window's first row and column in the photo.
    """

    color: Array
    coverage: Array
    offset: Array

    def over(self, behind: Array) -> Array:
        """The patch composited over the window of the photo that lies `behind` it."""
        composite = behind * (1 - self.coverage) + self.color
        # Rounding may leave [0, 1] by an ulp. Clipping that must not block a texel's gradient.
        return composite + jax.lax.stop_gradient(composite.clip(0, 1) - composite)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Rig:
    """What every picture of a patch shares.

    Attributes:
        camera: Pinhole intrinsics.
        side: The patch's side, in the unit of the poses' positions. It may be traced, unless
            the rig itself is an argument of a jitted function.
        conditions: The ranges of light, blur and noise.
    """

    camera: Camera = Camera()
    side: Any = DEFAULT_SIDE
    conditions: Conditions = Conditions()

    def __post_init__(self) -> None:
        if isinstance(self.side, jax.core.Tracer):
            return
        if not 0 < self.side < math.inf:
            raise InputError(f"side is {self.side}; give a positive length")
        object.__setattr__(self, "side", float(self.side))

    def backdrops(self, key: PRNGKeyArray, images: Any, numbers: Int[ArrayLike, " n"]) -> Backdrops:
        """Draws each image's conditions, which depend only on `key` and on the image's number."""
        photos = as_float(images)
        if self.conditions == Conditions():
            return Backdrops(photos, None, photos)

        def shot_of(number: Any) -> Shot:
            return self.conditions.sample(jax.random.fold_in(key, number))

        shots = jax.vmap(shot_of)(numbers)
        return Backdrops(photos, shots, jax.vmap(self.conditions.expose)(shots, photos))

    def layer(self, patch: Any, pose: Pose, shape: tuple[int, ...], window: WindowShape) -> Layer:
        """Projects one patch into a window around it, for a photo of height and width `shape`."""
        top_left, _ = bounding_box(pose, self.camera, self.side, shape)
        first = jnp.floor(jax.lax.stop_gradient(top_left)) - _BLEED - self.conditions.blur_radius
        offset = jnp.clip(first, 0, np.subtract(shape, window)).astype(jnp.int32)
        height, width, channels = patch.shape
        texels_per_side = jnp.array([[width], [height], [1]])
        texels_from_image = texels_per_side * patch_from_image(pose, self.camera, self.side, shape)
        if channels in (1, 3):  # It is grey or RGB, with no opacity.
            color, coverage = project(patch, texels_from_image, window, offset)
            return Layer(color, coverage, offset)
        opacity = patch[..., -1:]
        premultiplied = jnp.dstack([patch[..., :-1] * opacity, opacity])
        projected, _ = project(premultiplied, texels_from_image, window, offset)
        return Layer(projected[..., :-1], projected[..., -1:], offset)

    def draw(
        self,
        patches: Any,
        backdrops: Backdrops,
        sources: Int[ArrayLike, " n"],
        poses: Pose,
        window: WindowShape,
    ) -> tuple[Float[Array, "n wh ww c"], Int[Array, "n 2"]]:
        """Draws a patch at each of `n` poses.

        Args:
            patches: One RGB or RGBA patch for all the poses, or one for each.
            backdrops: The photos.
            sources: The index of each pose's photo.
            poses: Its fields have shape (n,).
            window: It must hold the patch at every pose.

        Returns:
            What the victim sees in a window around each patch, and each window's offset.
        """
        patches = as_seen_in(backdrops.photos, patches)
        project_one = partial(self.layer, shape=backdrops.shape, window=window)
        patch_axis = 0 if patches.ndim == 4 else None
        layers = jax.vmap(project_one, (patch_axis, 0))(patches, poses)

        def windows_of(images: Any) -> Array:
            return crop(images, jnp.asarray(sources), layers.offset, window)

        behind = windows_of(backdrops.photos)
        if backdrops.shots is None:
            return layers.over(behind), layers.offset
        # Light and blur are linear, so they act on the patch's change to the photo alone.
        shots = jax.tree.map(lambda field: field[sources], backdrops.shots)
        change = layers.color * shots.patch_light[:, None, None, None] - behind * layers.coverage
        optics = jax.vmap(partial(self.conditions.optics, shape=backdrops.shape))
        seen_change = optics(shots, change, layers.offset)
        return (windows_of(backdrops.exposed) + seen_change).clip(0, 1), layers.offset

    @jax.jit
    def pictures(
        self, patch: Any, backdrops: Backdrops, sources: Int[Array, " n"], poses: Pose
    ) -> Float[Array, "n h w c"]:
        """As `draw`, but returns whole images."""
        images, _ = self.draw(patch, backdrops, sources, poses, backdrops.shape)
        return images

    def extents(self, poses: Pose, shape: tuple[int, ...]) -> Float[np.ndarray, "n 2"]:
        """The patch's height and width in pixels at each of `n` poses, which are not traced."""
        return np.asarray(_extents(poses, self.camera, self.side, shape))

    def needed_pixels(self, extents: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """How many rows and columns a patch of these `extents` may touch, wherever it lies."""
        margin = _BLEED + self.conditions.blur_radius
        return np.minimum(np.ceil(extents) + 1 + 2 * margin, shape)


@runtime_checkable
class HasRig(Protocol):
    """Settings that give a patch's side and conditions, as a `PatchConfig` does."""

    def rig(self, camera: Camera) -> Rig: ...


def chosen_rig(
    camera: Camera, side: float | None, conditions: Conditions | None, config: HasRig | None
) -> Rig:
    """The rig that a public function's arguments describe. What is given overrides `config`."""
    rig = Rig(camera) if config is None else config.rig(camera)
    return Rig(camera, rig.side if side is None else side, conditions or rig.conditions)


def as_seen_in(photos: Any, patches: Any) -> Any:
    """The patches in the photos' channels: grey photos show the luma. Any opacity stays last."""
    if photos.shape[-1] == 3:
        return patches
    return jnp.concatenate([luma(patches[..., :3]), patches[..., 3:]], -1)


def round_window(needed: np.ndarray, shape: tuple[int, ...], multiple: int = 1) -> WindowShape:
    """The `needed` rows and columns, rounded up to a `multiple`, within an image of `shape`."""
    rounded = np.ceil(needed / multiple) * multiple
    return tuple(int(length) for length in np.minimum(rounded, shape))


@jax.jit(static_argnames="shape")
def _extents(poses: Pose, camera: Camera, side: Any, shape: tuple[int, ...]) -> Array:
    top_left, bottom_right = jax.vmap(lambda pose: bounding_box(pose, camera, side, shape))(poses)
    return bottom_right - top_left
