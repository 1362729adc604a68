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


def parse_color(text: str) -> Float[np.ndarray, "3"]:
    """RGB in [0, 1], from text such as `c1121c`, `#c1121c`, `white` or `rgb(0, 68, 204)`."""
    red, green, blue, *alpha = _channels(text)
    if max(red, green, blue) > 255 or alpha not in ([], [255]):
        raise InputError(f"got the colour {text!r}; give an opaque one, with channels up to 255")
    return np.array([red, green, blue]) / 255


def parse_palette(text: str) -> Float[np.ndarray, "colors 3"]:
    """Inks separated by commas, as in `000000,#c1121c,white`. Any alpha is ignored."""
    try:
        return np.array([_channels(word)[:3] for word in text.split(",")], np.float32) / 255
    except InputError as error:
        raise InputError(f"in the palette, {error}") from None


def _channels(text: str) -> tuple[int, ...]:
    name = re.sub(r"^([0-9a-fA-F]{6})$", r"#\1", text.strip())
    try:
        return ImageColor.getrgb(name)
    except ValueError:
        raise InputError(
            f"{text!r} is not a colour; give a name, or text such as #0044cc"
        ) from None
