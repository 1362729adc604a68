"""Colours as users type them, and as a grey camera sees them."""

import re

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from PIL import ImageColor

from patch3d.core.errors import InputError

# The weights of ITU-R BT.601, with which Pillow and torchvision make grey.
_LUMA_RED = 0.299
_LUMA_BLUE = 0.114


def luma(colors: Float[ArrayLike, "*n 3"]) -> Float[Array, "*n 1"]:
    """The grey that a one-channel camera sees. Black and white stay exact."""
    red, green, blue = jnp.split(jnp.asarray(colors), 3, -1)
    return green + _LUMA_RED * (red - green) + _LUMA_BLUE * (blue - green)


def parse_palette(text: str) -> Float[np.ndarray, "colors 3"]:
    """Colours separated by commas, as in `000000,#c1121c,white`."""
    colors = []
    for word in text.split(","):
        name = re.sub(r"^([0-9a-fA-F]{6})$", r"#\1", word.strip())
        try:
            colors.append(ImageColor.getrgb(name)[:3])
        except ValueError:
            raise InputError(
                f"palette has the colour {name!r}; give one such as c1121c or white"
            ) from None
    return np.array(colors, np.float32) / 255
