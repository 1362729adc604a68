"""The 15 differentiable augmentations (design paper, Section 5.2).

The paper names three of them and gives no intensities, so the set and its limits
are this project's. They apply in the order in which a camera meets them.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from patch3d.core.blur import gaussian_matrix
from patch3d.core.warp import compose, resample

AUGMENTATIONS = (
    *("rotation", "shift_zoom", "perspective"),
    *("shadow", "fog", "rain"),
    *("darken", "brighten", "contrast", "color_cast"),
    *("motion_blur", "gaussian_blur", "downsample"),
    *("speckle", "gaussian_noise"),
)
MAX_FURTHER = 7
_COSTLY = (AUGMENTATIONS[:3], AUGMENTATIONS[-2:], ("gaussian_blur", "downsample"), ("motion_blur",))

Planes = Float[Array, "h 3 w"]  # Channels apart: a CPU vectorises along rows of pixels.
Strengths = dict[str, Array]


def sample_strengths(key: PRNGKeyArray, leading: Int[Array, ""]) -> Float[Array, "15"]:
    """Strengths in [0, 1] for the leading augmentation and 0 to 7 others; the rest are 0."""
    count = len(AUGMENTATIONS)
    draws = jax.random.uniform(key, (2 * count + 1,))
    priority = jnp.where(jnp.arange(count) == leading, -1, draws[:count])
    rank = (priority[None, :] < priority[:, None]).sum(1)
    return jnp.where(rank <= jnp.floor(draws[-1] * (MAX_FURTHER + 1)), draws[count:-1], 0)


def costly_steps(strengths: Float[Array, "15"]) -> Bool[Array, "4"]:
    """Whether an image needs the warp, the noise, the smoothing and the motion blur."""
    active = dict(zip(AUGMENTATIONS, strengths > 0, strict=True))
    return jnp.stack([jnp.stack([active[name] for name in names]).any() for names in _COSTLY])


def augment(
    key: PRNGKeyArray,
    image: Float[Array, "h w 3"],
    strengths: Float[Array, "15"],
    needed: Bool[Array, "4"] | None = None,
) -> Float[Array, "h w 3"]:
    """Applies each augmentation at its strength; `key` gives directions and noise.

    `needed` says which `costly_steps` any image of a batch needs. The others are then skipped.
    """
    s, own = dict(zip(AUGMENTATIONS, strengths, strict=True)), costly_steps(strengths)
    direction_key, noise_key = jax.random.split(key)
    geometry, weather, light, blur = jax.random.uniform(direction_key, (4, 10), minval=-1)

    def costly(index: int, step: Callable[..., Array], x: Array, *how: Any) -> Array:
        if needed is None:
            return step(x, s, *how)
        # Exactly the same for an image, whatever the rest of its batch needs.
        return jax.lax.cond(
            needed[index], lambda: jnp.where(own[index], step(x, s, *how), x), lambda: x
        )

    planes = costly(0, _geometry, image, geometry).swapaxes(1, 2)
    planes = costly(3, _motion, _light(_weather(planes, s, weather), s, light), blur)
    planes = costly(1, _noise, _contrast(costly(2, _smoothed, planes), s), noise_key)
    return planes.clip(0, 1).swapaxes(1, 2)


def _noise(planes: Planes, s: Strengths, key: PRNGKeyArray) -> Planes:
    """Two independent Gaussian noises are one, with the sum of their variances."""
    variance = (0.08 * s["gaussian_noise"]) ** 2 + (0.15 * s["speckle"] * planes) ** 2
    return planes + jnp.sqrt(variance + 1e-14) * _normal(key, planes.shape)


def _normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard normal noise from a keyed integer hash, which a CPU computes in one pass."""
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.bits(key, (2,), jnp.uint32):
        bits += word
        for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:  # MurmurHash3's mixer
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return 2**0.5 * jax.lax.erf_inv(((bits >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1)


def _geometry(image: Array, s: Strengths, u: Array) -> Array:
    """Rotation to 10 degrees, shift and zoom to 10%, and corners moved up to 8%, in one warp."""
    height, width, _ = image.shape
    angle = jnp.deg2rad(10) * s["rotation"] * jnp.sign(u[0])
    zoom, right, down = 0.1 * s["shift_zoom"] * u[1:4]
    tilt, pan, shear, stretch = 0.16 * s["perspective"] * u[4:8]
    cos, sin = jnp.cos(angle) / (1 + zoom), jnp.sin(angle) / (1 + zoom)
    similarity = jnp.array([[cos, -sin, right], [sin, cos, down], [0, 0, 1]])
    perspective = jnp.array([[1 + stretch / 2, shear / 2, 0], [0, 1, 0], [pan / 2, tilt / 2, 1]])
    pixels = np.array([[width, 0, width / 2], [0, height, height / 2], [0, 0, 1]])
    centred = compose(compose(similarity, perspective), jnp.asarray(np.linalg.inv(pixels)))
    return resample(image, compose(jnp.asarray(pixels), centred))


def _weather(planes: Planes, s: Strengths, u: Array) -> Planes:
    height, _, width = planes.shape
    x, y = np.linspace(-0.5, 0.5, width), np.linspace(-0.5, 0.5, height)[:, None, None]
    beyond_edge = x * jnp.cos(jnp.pi * u[0]) + y * jnp.sin(jnp.pi * u[0]) - 0.3 * u[1]
    planes *= 1 - 0.5 * s["shadow"] * jnp.clip(0.5 + 12 * beyond_edge, 0, 1)
    planes += (0.75 - planes) * 0.5 * s["fog"] * (0.85 + 0.3 * u[2] * y)
    # Rain: slanted lanes, in each of which dashes start at a phase of their own.
    across = (x + 0.4 * u[3] * y) * (9 + 2 * u[4]) + u[5]
    lane = jnp.round(across)
    along = 2.2 * y + (0.37 + 0.1 * u[6]) * lane**2 + u[7]
    streaks = (1 - 5 * jnp.abs(across - lane)).clip(0) * (along - jnp.floor(along) < 0.45)
    return planes + (0.85 - planes) * 0.5 * s["rain"] * streaks


def _light(planes: Planes, s: Strengths, u: Array) -> Planes:
    planes *= (1 - 0.7 * s["darken"]) * (1 + 0.15 * s["color_cast"] * u[:3, None])
    return jnp.asarray(pix.adjust_brightness(planes, 0.3 * s["brighten"]))


def _contrast(planes: Planes, s: Strengths) -> Planes:
    """Towards each channel's mean, which is a product, as a CPU's own mean is far slower."""
    height, _, width = planes.shape
    mean = (planes @ np.ones((width, 1), np.float32)).sum(0) / (height * width)
    return planes + 0.5 * s["contrast"] * (mean - planes)


def _motion(planes: Planes, s: Strengths, u: Array) -> Planes:
    """Over up to 7 pixels."""
    height, _, width = planes.shape
    path = 3 * s["motion_blur"] * jnp.linspace(-1, 1, 9)[:, None]
    down, across = (
        (1 - jnp.abs(jnp.arange(-3, 4) - path * f(jnp.pi * u[0]))).clip(0)
        for f in (jnp.sin, jnp.cos)
    )
    kernel = (down[:, :, None] * across[:, None, :]).mean(0)
    wide = planes @ _edge_padding(width, 3).T
    padded = jnp.concatenate([wide[:1].repeat(3, 0), wide, wide[-1:].repeat(3, 0)])
    shifted = [
        kernel[i, j] * padded[i : i + height, :, j : j + width]
        for i, j in itertools.product(range(7), repeat=2)
        if max(abs(i - 3) - 1, 0) ** 2 + max(abs(j - 3) - 1, 0) ** 2 < 9
    ]
    return sum(shifted[1:], shifted[0])


def _smoothed(planes: Planes, s: Strengths) -> Planes:
    """A Gaussian of sigma up to 1.5, and down to 1/3 resolution."""
    rows, cols = (_smoothing(length, s) for length in planes.shape[::2])
    return (rows @ (planes @ cols.T).reshape(len(rows), -1)).reshape(planes.shape)


def _edge_padding(length: int, pad: int) -> np.ndarray:
    """The matrix that repeats a line's ends. Zero padding would darken the border."""
    return np.pad(np.eye(length, dtype=np.float32), [(pad, pad), (0, 0)], "edge")


def _smoothing(length: int, s: Strengths) -> Array:
    """Gaussian blur, then sampling down and up again, along one axis as one matrix."""
    gaussian = gaussian_matrix(length, 1.5 * s["gaussian_blur"] + 1e-3, 4)
    centres = np.arange(length) + 0.5
    tents = (1 - jnp.abs(centres / (1 + 2 * s["downsample"]) - centres[:, None])).clip(0)
    down, up = tents / (tents.sum(1, keepdims=True) + 1e-9), (tents / tents.sum(0)).T
    return up @ down @ gaussian
