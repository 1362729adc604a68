"""AutoAugment's CIFAR-10 policy (Cubuk et al., 2019), with the operations as Pillow does them.

dm-pix has operations of the same names, but it defines them as TensorFlow does, not as Pillow does.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.warp import project

Image = Float[Array, "h w 3"]

_WARPS = ("shear_y", "shift_x", "shift_y", "rotate")
_ENHANCEMENTS = ("color", "contrast", "sharpness", "brightness")
_TONE_CURVES = ("posterize", "solarize", "invert", "autocontrast", "equalize")
OPERATIONS = _WARPS + _ENHANCEMENTS + _TONE_CURVES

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
        (OPERATIONS.index(name), int(tenths), int(level))
        for name, tenths, level in re.findall(r"(\w+) (\d) (\d)", _POLICY)
    ]
).reshape(-1, 2, 3)
_TOP_LEVEL = 9
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# What the operations do at magnitude 1.
_MAX_ROTATION_DEG = 30
_MAX_SHIFT = 0.453  # As a share of the image's side.
_MAX_SHEAR = 0.3
_MAX_ENHANCEMENT = 0.9
_MAX_DROPPED_BITS = 4


def autoaugment(key: PRNGKeyArray, image: Image) -> Image:
    """Draws one of the policy's pairs, and applies each of its operations with its probability."""
    pair_key, draw_key = jax.random.split(key)

    def apply_one(image: Image, drawn: tuple[Array, Array]) -> tuple[Image, None]:
        (operation, tenths, level), (chance, sign) = drawn
        magnitude = jnp.where(sign < 0.5, -level, level) / _TOP_LEVEL
        changed = operate(image, operation, magnitude)
        return jnp.where(10 * chance < tenths, changed, image), None

    pair = jax.random.choice(pair_key, _PAIRS)
    chances_and_signs = jax.random.uniform(draw_key, (2, 2))
    augmented, _ = jax.lax.scan(apply_one, image, (pair, chances_and_signs))
    return augmented


def operate(image: Image, operation: Array, magnitude: Array) -> Image:
    """Applies `OPERATIONS[operation]` at a signed `magnitude` in [-1, 1].

    Under `vmap` every branch runs. So the four warps share one resampling, and the four
    enhancements one sum, in which those that were not chosen have magnitude 0.
    """
    magnitudes = {
        name: jnp.where(operation == index, magnitude, 0) for index, name in enumerate(OPERATIONS)
    }
    enhanced = _enhanced(image, magnitudes)
    curves = _tone_curves(image, magnitude)
    is_chosen = [operation < len(_WARPS), *(operation == OPERATIONS.index(name) for name in curves)]
    results = [_warped(image, magnitudes), *curves.values()]
    return jnp.select(is_chosen, results, enhanced).clip(0, 1)


def _enhanced(image: Image, magnitudes: dict[str, Array]) -> Image:
    """Each enhancement moves the image away from a version of it that lacks that quality."""
    grey = (image @ _LUMA)[..., None]
    lacking: dict[str, Array | int] = {
        "color": grey,
        "contrast": grey.mean(),
        "sharpness": _smoothed(image),
        "brightness": 0,
    }
    return image + sum(
        _MAX_ENHANCEMENT * magnitudes[name] * (image - version) for name, version in lacking.items()
    )


def _smoothed(image: Image) -> Image:
    """Pillow's smoothing: 3 x 3 ones with a 5 in the middle. The border stays as it is."""
    shifts = (-1, 0, 1)
    box_sums = sum(jnp.roll(image, (down, right), (0, 1)) for down in shifts for right in shifts)
    smooth = (box_sums + 4 * image) / 13
    return image.at[1:-1, 1:-1].set(smooth[1:-1, 1:-1])


def _tone_curves(image: Image, magnitude: Array) -> dict[str, Image]:
    """The result of each operation that maps a channel's values to other values."""
    levels = jnp.round(255 * image)
    kept_bits = jnp.round(8 - _MAX_DROPPED_BITS * jnp.abs(magnitude))
    level_step = 2 ** (8 - kept_bits)
    darkest = image.min((0, 1))
    lightest = image.max((0, 1))
    stretched = (image - darkest) / (lightest - darkest + 1e-12)
    return {
        "posterize": levels // level_step * level_step / 255,
        "solarize": jnp.where(levels >= 256 * (1 - jnp.abs(magnitude)), 1 - image, image),
        "invert": 1 - image,
        "autocontrast": jnp.where(lightest > darkest, stretched, image),
        "equalize": jax.vmap(_equalized, in_axes=-1, out_axes=-1)(levels.astype(int)) / 255,
    }


def _warped(image: Image, magnitudes: dict[str, Array]) -> Image:
    """Turns the image about its centre, shears it and shifts it. Grey fills what is uncovered."""
    height, width, _ = image.shape
    angle = jnp.deg2rad(_MAX_ROTATION_DEG * magnitudes["rotate"])
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    right = _MAX_SHIFT * magnitudes["shift_x"] * width + (width - cos * width + sin * height) / 2
    down = _MAX_SHIFT * magnitudes["shift_y"] * height + (height - sin * width - cos * height) / 2
    shear = _MAX_SHEAR * magnitudes["shear_y"]
    source_from_result = jnp.array([[cos, -sin, right], [sin + shear, cos, down], [0, 0, 1]])
    color, coverage = project(image, source_from_result, (height, width))
    return color + (1 - coverage) * 128 / 255


def _equalized(levels: Int[Array, "h w"]) -> Int[Array, "h w"]:
    """Histogram equalisation of one channel, whose levels run from 0 to 255."""
    counts = jnp.bincount(levels.ravel(), length=256)
    pixels_per_level = (levels.size - counts[levels.max()]) // 255
    darker_pixels = jnp.cumsum(counts) - counts
    table = (darker_pixels + pixels_per_level // 2) // jnp.maximum(pixels_per_level, 1)
    return jnp.where(pixels_per_level > 0, table[levels], levels)
