"""Reading photographs as a classifier expects them, and writing images."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike
from PIL import Image

from patch3d.core.batching import MAX_BYTES_IN_MEMORY
from patch3d.core.devices import core_count
from patch3d.core.errors import InputError
from patch3d.data.decoding import decoded, in_mode
from patch3d.victims.preprocessing import Preprocessing

_MOST_THREADS = 8


def open_image(file: Path, data: bytes | None = None) -> Image.Image:
    """Decodes a file, or its `data`, upright and in sRGB: as RGBA if it has transparency."""
    with decoded(file, data) as image:
        return image.copy()  # A plain image, with no tie to the closed file.


def read_photos(
    files: Sequence[Path], preprocessing: Preprocessing
) -> UInt8[np.ndarray, "n h w channels"]:
    """Decodes files in parallel, on white where transparent."""
    height, width = preprocessing.size
    if len(files) * height * width * preprocessing.channels > MAX_BYTES_IN_MEMORY:
        raise InputError(
            f"{len(files):,} photos of {height} x {width} pixels exceed the limit of "
            f"{MAX_BYTES_IN_MEMORY >> 30} GiB in memory; load them with stream=True"
        )
    pixels = np.empty((len(files), *preprocessing.size, preprocessing.channels), np.uint8)

    def read(index: int) -> None:
        with decoded(files[index]) as image:
            if image.mode == "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            image = in_mode(image, "L" if preprocessing.channels == 1 else "RGB")
            pixels[index] = np.atleast_3d(np.asarray(_fitted(image, preprocessing)))

    with ThreadPoolExecutor(min(core_count(), _MOST_THREADS)) as pool:
        list(pool.map(read, range(len(files))))
    return pixels


def _fitted(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """Resizes and crops as timm and torchvision do."""
    size = np.array(image.size)
    wanted = np.array(preprocessing.size[::-1])
    resized = np.floor(wanted / preprocessing.crop_fraction)
    if preprocessing.crop_mode == "center":
        axis = np.argmax(resized / size)
        resized = np.floor(size * resized[axis] / size[axis])
    corner = np.round((resized - wanted) / 2)
    left, top, right, bottom = (np.array([corner, corner + wanted]) * size / resized).flat
    method = Image.Resampling[preprocessing.interpolation.upper()]
    return image.resize(preprocessing.size[::-1], method, box=(left, top, right, bottom))


def to_bytes(image: ArrayLike) -> np.ndarray:
    """Rounds values in [0, 1] to 8 bits, and clips any beyond."""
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
