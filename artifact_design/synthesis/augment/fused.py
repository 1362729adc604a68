"""`plain.augment`, arranged for a CPU's speed.

It holds the channels apart, since a CPU vectorises along rows of pixels. It joins steps that
can be one, and skips the costly ones where a whole batch can do without them. Its results equal
the plain ones up to rounding, except that the noise is another sample of the same distribution.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from artifact_design.synthesis.augment import blur, geometry, light, weather
from artifact_design.synthesis.augment.parameters import Parameters
from artifact_design.synthesis.augment.strengths import AUGMENTATIONS, GEOMETRY, NOISE
from patch3d.core.blur import gaussian_matrix

Planes = Float[Array, "h 3 w"]
_CHANNEL_AXIS = 1

# Each step that is worth skipping, with the augmentations that it applies.
_COSTLY_STEPS = {
    "warp": GEOMETRY,
    "noise": NOISE,
    "smoothing": ("gaussian_blur", "downsample"),
    "motion": ("motion_blur",),
}
_MURMUR3_MIXER = [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]  # Each round's shift and factor.
_LEAST_VARIANCE = 1e-14  # Keeps the square root's gradient finite.


def costly_steps(strengths: Float[ArrayLike, "15"]) -> Bool[Array, "4"]:
    """Whether an image needs the warp, the noise, the smoothing and the motion blur."""
    active = dict(zip(AUGMENTATIONS, jnp.asarray(strengths) > 0, strict=True))
    return jnp.stack(
        [jnp.stack([active[name] for name in names]).any() for names in _COSTLY_STEPS.values()]
    )


def augment(
    key: PRNGKeyArray,
    image: Float[ArrayLike, "h w 3"],
    strengths: Float[ArrayLike, "15"],
    needed: Bool[Array, "4"] | None = None,
) -> Float[Array, "h w 3"]:
    """Applies each augmentation at its strength, as `plain.augment` defines.

    Args:
        key: Gives the augmentations' directions, and the noise.
        image: RGB in [0, 1].
        strengths: From 0 for none to 1 for the limit, in the order of `AUGMENTATIONS`.
        needed: Under `vmap`, which `costly_steps` any image of the batch needs. The others are
            then skipped. Left out, every step runs.

    Returns:
        RGB in [0, 1], which is differentiable in `image`.
    """
    image_needs = costly_steps(strengths)
    drawn = Parameters.draw(key, strengths)

    def if_needed(name: str, step: Callable[[Array, Parameters], Array], pixels: Array) -> Array:
        if needed is None:
            return step(pixels, drawn)
        index = list(_COSTLY_STEPS).index(name)
        # The selection makes an image exactly the same, whatever the rest of its batch needs.
        return jax.lax.cond(
            needed[index],
            lambda: jnp.where(image_needs[index], step(pixels, drawn), pixels),
            lambda: pixels,
        )

    planes = if_needed("warp", _warp, jnp.asarray(image)).swapaxes(_CHANNEL_AXIS, -1)
    planes = _weather(planes, drawn)
    planes = _light(planes, drawn)
    planes = if_needed("motion", _motion_blur, planes)
    planes = if_needed("smoothing", _smoothing, planes)
    planes = _lower_contrast(planes, drawn)
    planes = if_needed("noise", _noise, planes)
    return planes.clip(0, 1).swapaxes(_CHANNEL_AXIS, -1)


def _warp(image: Float[Array, "h w 3"], drawn: Parameters) -> Float[Array, "h w 3"]:
    return geometry.change_view(image, **drawn.rotation, **drawn.shift_zoom, **drawn.perspective)


def _weather(planes: Planes, drawn: Parameters) -> Planes:
    planes = weather.shadow(planes, **drawn.shadow, channel_axis=_CHANNEL_AXIS)
    planes = weather.fog(planes, **drawn.fog, channel_axis=_CHANNEL_AXIS)
    return weather.rain(planes, **drawn.rain, channel_axis=_CHANNEL_AXIS)


def _light(planes: Planes, drawn: Parameters) -> Planes:
    """Darkening the colour cast's three gains saves a product for each pixel."""
    gains = light.darken(drawn.color_cast["gains"], **drawn.darken)
    return light.brighten(planes * gains[:, None], **drawn.brighten)


def _motion_blur(planes: Planes, drawn: Parameters) -> Planes:
    """A sum of shifted copies, which is faster than a CPU's convolution of single channels."""
    height, _, width = planes.shape
    radius = blur.MOTION_RADIUS
    kernel = blur.motion_kernel(**drawn.motion_blur)
    repeat_ends = np.pad(np.eye(width, dtype=np.float32), [(radius, radius), (0, 0)], "edge")
    wide = planes @ repeat_ends.T
    padded = jnp.concatenate([wide[:1].repeat(radius, 0), wide, wide[-1:].repeat(radius, 0)])
    terms = [
        kernel[row, col] * padded[row : row + height, :, col : col + width]
        for row, col in itertools.product(range(len(kernel)), repeat=2)
        if _motion_can_reach(row - radius, col - radius)
    ]
    return sum(terms[1:], terms[0])


def _motion_can_reach(down: int, across: int) -> bool:
    """Whether any path comes within a pixel of this offset. Elsewhere the kernel is zero."""
    gap = math.hypot(max(abs(down) - 1, 0), max(abs(across) - 1, 0))
    return gap < blur.MOTION_RADIUS


def _smoothing(planes: Planes, drawn: Parameters) -> Planes:
    """The Gaussian blur and the downsampling, as one matrix along each axis."""

    def matrix(length: int) -> Array:
        gaussian = gaussian_matrix(length, drawn.gaussian_blur["sigma"], blur.GAUSSIAN_RADIUS)
        return blur.downsampling_matrix(length, **drawn.downsample) @ gaussian

    height, _, width = planes.shape
    down = matrix(height)
    across = matrix(width)
    return (down @ (planes @ across.T).reshape(height, -1)).reshape(planes.shape)


def _lower_contrast(planes: Planes, drawn: Parameters) -> Planes:
    """Takes each channel's mean as a matrix product, as a CPU's own mean is far slower."""
    height, _, width = planes.shape
    mean = (planes @ np.ones((width, 1), np.float32)).sum(0) / (height * width)
    return planes + drawn.contrast["loss"] * (mean - planes)


def _noise(planes: Planes, drawn: Parameters) -> Planes:
    """Two independent Gaussian noises are one, with the sum of their variances."""
    variance = drawn.gaussian_noise["sigma"] ** 2 + (drawn.speckle["sigma"] * planes) ** 2
    deviation = jnp.sqrt(variance + _LEAST_VARIANCE)
    return planes + deviation * _hashed_normal(drawn.noise_key, planes.shape)


def _hashed_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard normal noise from a keyed integer hash, which a CPU computes in one pass."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for key_word in jax.random.bits(key, (2,), jnp.uint32):
        bits += key_word
        for shift, factor in _MURMUR3_MIXER:
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    # The top 23 bits fill a float32, and give a value strictly between -1 and 1.
    uniform = ((bits >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1
    return 2**0.5 * jax.lax.erf_inv(uniform)
