"""The 15 differentiable augmentations (design paper, Section 5.2).

The paper names three of them and gives no intensities, so the set and its limits
are this project's. They apply in the order in which a camera meets them.
"""

import itertools

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.warp import compose, resample

AUGMENTATIONS = (
    *("rotation", "shift_zoom", "perspective"),
    *("shadow", "fog", "rain"),
    *("darken", "brighten", "contrast", "color_cast"),
    *("motion_blur", "gaussian_blur", "downsample"),
    *("speckle", "gaussian_noise"),
)
MAX_FURTHER = 7

Planes = Float[Array, "3 h w"]  # Channels first: a CPU vectorises along rows of pixels.
Strengths = dict[str, Array]


def sample_strengths(key: PRNGKeyArray, leading: Int[Array, ""]) -> Float[Array, "15"]:
    """Strengths in [0, 1] for the leading augmentation and 0 to 7 others; the rest are 0."""
    count = len(AUGMENTATIONS)
    draws = jax.random.uniform(key, (2 * count + 1,))
    priority = jnp.where(jnp.arange(count) == leading, -1, draws[:count])
    rank = (priority[None, :] < priority[:, None]).sum(1)
    return jnp.where(rank <= jnp.floor(draws[-1] * (MAX_FURTHER + 1)), draws[count:-1], 0)


def augment(
    key: PRNGKeyArray, image: Float[Array, "h w 3"], strengths: Float[Array, "15"]
) -> Float[Array, "h w 3"]:
    """Applies each augmentation at its strength; `key` gives directions and noise."""
    s = dict(zip(AUGMENTATIONS, strengths, strict=True))
    direction_key, noise_key = jax.random.split(key)
    geometry, weather, light, blur = jax.random.uniform(direction_key, (4, 10), minval=-1)
    planes = _geometry(image, s, geometry).transpose(2, 0, 1)
    planes = _blur(_light(_weather(planes, s, weather), s, light), s, blur)
    # Two independent Gaussian noises are one, with the sum of their variances.
    variance = (0.08 * s["gaussian_noise"]) ** 2 + (0.15 * s["speckle"] * planes) ** 2
    planes += jnp.sqrt(variance + 1e-14) * jax.random.normal(noise_key, planes.shape)
    return planes.clip(0, 1).transpose(1, 2, 0)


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
    _, height, width = planes.shape
    x, y = np.linspace(-0.5, 0.5, width), np.linspace(-0.5, 0.5, height)[:, None]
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
    planes *= (1 - 0.7 * s["darken"]) * (1 + 0.15 * s["color_cast"] * u[:3, None, None])
    planes = pix.adjust_brightness(planes, 0.3 * s["brighten"])
    return pix.adjust_contrast(planes, 1 - 0.5 * s["contrast"], channel_axis=0)


def _blur(planes: Planes, s: Strengths, u: Array) -> Planes:
    """Motion over up to 7 pixels, a Gaussian of sigma up to 1.5, and down to 1/3 resolution."""
    _, height, width = planes.shape
    path = 3 * s["motion_blur"] * jnp.linspace(-1, 1, 9)[:, None]
    down, across = (
        (1 - jnp.abs(jnp.arange(-3, 4) - path * f(jnp.pi * u[0]))).clip(0)
        for f in (jnp.sin, jnp.cos)
    )
    kernel = (down[:, :, None] * across[:, None, :]).mean(0)
    padded = _edge_padding(height, 3) @ (planes @ _edge_padding(width, 3).T)
    shifted = [
        kernel[i, j] * padded[:, i : i + height, j : j + width]
        for i, j in itertools.product(range(7), repeat=2)
        if max(abs(i - 3) - 1, 0) ** 2 + max(abs(j - 3) - 1, 0) ** 2 < 9
    ]
    rows, cols = (_smoothing(length, s) for length in (height, width))
    # Columns first: a product over rows would fuse a slow transposition into the sum.
    return rows @ (sum(shifted[1:], shifted[0]) @ cols.T)


def _edge_padding(length: int, pad: int) -> np.ndarray:
    """The matrix that repeats a line's ends. Zero padding would darken the border."""
    return np.pad(np.eye(length, dtype=np.float32), [(pad, pad), (0, 0)], "edge")


def gaussian_matrix(length: int, sigma: Array, radius: int) -> Array:
    """Gaussian blur along one axis, with the ends repeated, as a matrix."""
    impulse = np.eye(1, 2 * radius + 1, radius, np.float32)[..., None]
    taps = pix.gaussian_blur(impulse, sigma, 2 * radius + 1).ravel()
    padding = _edge_padding(length, radius)
    shifts = np.stack([padding[k : k + length] for k in range(2 * radius + 1)])
    return jnp.tensordot(taps / taps.sum(), shifts, 1)


def _smoothing(length: int, s: Strengths) -> Array:
    """Gaussian blur, then sampling down and up again, along one axis as one matrix."""
    gaussian = gaussian_matrix(length, 1.5 * s["gaussian_blur"] + 1e-3, 4)
    centres = np.arange(length) + 0.5
    tents = (1 - jnp.abs(centres / (1 + 2 * s["downsample"]) - centres[:, None])).clip(0)
    down, up = tents / (tents.sum(1, keepdims=True) + 1e-9), (tents / tents.sum(0)).T
    return up @ down @ gaussian
