"""Reading photographs as a classifier expects them, and writing images."""

import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike
from PIL import Image

from patch3d.core.devices import core_count
from patch3d.core.errors import InputError
from patch3d.data.decoding import decoded, in_mode
from patch3d.victims.preprocessing import Preprocessing

MAX_LOADED_BYTES = 8 * 2**30


def open_image(file: Path, data: bytes | None = None) -> Image.Image:
    """Decodes a file, or its `data`, upright and in sRGB: as RGBA if it has transparency."""
    with decoded(file, data) as image:
        return image.copy()  # A plain image, with no tie to the closed file.


def read_photos(files: Sequence[Path], how: Preprocessing) -> UInt8[np.ndarray, "n h w channels"]:
    """Decodes files in parallel, on white where transparent."""
    if len(files) * math.prod(how.size) * how.channels > MAX_LOADED_BYTES:
        raise InputError(
            f"{len(files):,} photos of {how.size[0]} x {how.size[1]} pixels exceed the limit of "
            f"{MAX_LOADED_BYTES >> 30} GiB in memory; load them with stream=True"
        )
    pixels = np.empty((len(files), *how.size, how.channels), np.uint8)

    def read(index: int) -> None:
        with decoded(files[index]) as image:
            if image.mode == "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            image = in_mode(image, "L" if how.channels == 1 else "RGB")
            pixels[index] = np.atleast_3d(np.asarray(_fitted(image, how)))

    with ThreadPoolExecutor(min(core_count(), 8)) as pool:
        list(pool.map(read, range(len(files))))
    return pixels


def _fitted(image: Image.Image, how: Preprocessing) -> Image.Image:
    """Resizes and crops as timm and torchvision do."""
    size, wanted = np.array(image.size), np.array(how.size[::-1])
    resized = np.floor(wanted / how.crop_fraction)
    if how.crop_mode == "center":
        axis = np.argmax(resized / size)
        resized = np.floor(size * resized[axis] / size[axis])
    corner = np.round((resized - wanted) / 2)
    left, top, right, bottom = (np.array([corner, corner + wanted]) * size / resized).flat
    method = Image.Resampling[how.interpolation.upper()]
    return image.resize(how.size[::-1], method, box=(left, top, right, bottom))


def to_bytes(image: ArrayLike) -> np.ndarray:
    return np.round(np.clip(np.asarray(image), 0, 1) * 255).astype(np.uint8)


def to_pillow(image: ArrayLike) -> Image.Image:
    """Converts a grey, RGB or RGBA image in [0, 1] to 8 bits. Grey may have a channel axis."""
    pixels = np.atleast_3d(to_bytes(image))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def encode_png(image: ArrayLike) -> bytes:
    """A grey, RGB or RGBA image in [0, 1] as an 8-bit PNG."""
    buffer = io.BytesIO()
    to_pillow(image).save(buffer, "PNG")
    return buffer.getvalue()
