"""AutoAugment's CIFAR-10 policy (Cubuk et al., 2019), with the operations as Pillow does them."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from patch3d.core.warp import project

Image = Float[Array, "h w 3"]

OPERATIONS = (
    *("shear_y", "shift_x", "shift_y", "rotate", "color", "contrast", "sharpness", "brightness"),
    *("posterize", "solarize", "invert", "autocontrast", "equalize"),
)
# Pairs of: an operation, its probability in tenths, and its level from 0 to 9.
_POLICY = """
    invert 1 0, contrast 2 6 | rotate 7 2, shift_x 3 9 | sharpness 8 1, sharpness 9 3
    shear_y 5 8, shift_y 7 9 | autocontrast 5 0, equalize 9 0 | shear_y 2 7, posterize 3 7
    color 4 3, brightness 6 7 | sharpness 3 9, brightness 7 9 | equalize 6 0, equalize 5 0
    contrast 6 7, sharpness 6 5 | color 7 7, shift_x 5 8 | equalize 3 0, autocontrast 4 0
    shift_y 4 3, sharpness 2 6 | brightness 9 6, color 2 8 | solarize 5 2, invert 0 0
    equalize 2 0, autocontrast 6 0 | equalize 2 0, equalize 6 0 | color 9 9, equalize 6 0
    autocontrast 8 0, solarize 2 8 | brightness 1 3, color 7 0 | solarize 4 5, autocontrast 9 0
    shift_y 9 9, shift_y 7 9 | autocontrast 9 0, solarize 8 3 | equalize 8 0, invert 1 0
    shift_y 7 9, autocontrast 9 0
"""
_PAIRS = np.array(
    [
        (OPERATIONS.index(name), int(p), int(level))
        for name, p, level in re.findall(r"(\w+) (\d) (\d)", _POLICY)
    ]
).reshape(-1, 2, 3)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def autoaugment(key: PRNGKeyArray, image: Image) -> Image:
    pair_key, draw_key = jax.random.split(key)

    def step(image: Image, drawn: tuple[Array, Array]) -> tuple[Image, None]:
        (operation, tenths, level), (chance, sign) = drawn
        changed = operate(image, operation, jnp.where(sign < 0.5, -level, level) / 9)
        return jnp.where(10 * chance < tenths, changed, image), None

    pair = jax.random.choice(pair_key, _PAIRS)
    return jax.lax.scan(step, image, (pair, jax.random.uniform(draw_key, (2, 2))))[0]


def operate(image: Image, operation: Array, magnitude: Array) -> Image:
    """Applies `OPERATIONS[operation]` at a signed `magnitude` in [-1, 1]."""
    m = {name: jnp.where(operation == i, magnitude, 0) for i, name in enumerate(OPERATIONS)}
    grey, levels = (image @ _LUMA)[..., None], jnp.round(255 * image)
    smooth = sum(jnp.roll(image, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
    smooth = image.at[1:-1, 1:-1].set(((smooth + 4 * image) / 13)[1:-1, 1:-1])
    bases: dict[str, Any] = {
        "color": grey,
        "contrast": grey.mean(),
        "sharpness": smooth,
        "brightness": 0,
    }
    enhanced = image + sum(0.9 * m[name] * (image - base) for name, base in bases.items())
    step = 2 ** (8 - jnp.round(8 - 4 * jnp.abs(magnitude)))
    low, high = image.min((0, 1)), image.max((0, 1))
    results = {
        "posterize": levels // step * step / 255,
        "solarize": jnp.where(levels >= 256 * (1 - jnp.abs(magnitude)), 1 - image, image),
        "invert": 1 - image,
        "autocontrast": jnp.where(high > low, (image - low) / (high - low + 1e-12), image),
        "equalize": jax.vmap(_equalized, -1, -1)(levels.astype(int)) / 255,
    }
    chosen = [operation < 4, *(operation == OPERATIONS.index(name) for name in results)]
    return jnp.select(chosen, [_warped(image, m), *results.values()], enhanced).clip(0, 1)


def _warped(image: Image, m: dict[str, Array]) -> Image:
    height, width, _ = image.shape
    cos, sin = (f(jnp.deg2rad(30 * m["rotate"])) for f in (jnp.cos, jnp.sin))
    right = 0.453 * m["shift_x"] * width + (width - cos * width + sin * height) / 2
    down = 0.453 * m["shift_y"] * height + (height - sin * width - cos * height) / 2
    matrix = jnp.array([[cos, -sin, right], [sin + 0.3 * m["shear_y"], cos, down], [0, 0, 1]])
    color, coverage = project(image, matrix, (height, width))
    return color + (1 - coverage) * 128 / 255


def _equalized(levels: Array) -> Array:
    counts = jnp.bincount(levels.ravel(), length=256)
    step = (levels.size - counts[levels.max()]) // 255
    table = (jnp.cumsum(counts) - counts + step // 2) // jnp.maximum(step, 1)
    return jnp.where(step > 0, table[levels], levels)
