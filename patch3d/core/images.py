"""Reading photographs as a classifier expects them, and writing images."""

import functools
import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike
from PIL import Image, ImageCms, ImageOps

from patch3d.core.classifier import Preprocessing
from patch3d.core.devices import core_count
from patch3d.core.errors import InputError

MAX_LOADED_BYTES = 8 * 2**30
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")
_PROFILED = {
    "RGB": "RGB",
    "RGBA": "RGBA",
    "L": "RGB",
    "CMYK": "RGB",
}  # Each mode's after conversion.


def open_image(file: Path, data: bytes | None = None) -> Image.Image:
    """Decodes a file, or its `data`, upright and in sRGB: as RGBA if it has transparency."""
    _register_heif()
    try:
        with Image.open(file if data is None else io.BytesIO(data), formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except (
        EOFError,
        OSError,
        RuntimeError,
        SyntaxError,
        ValueError,
        Image.DecompressionBombError,
    ) as error:
        raise InputError(f"cannot read the image {file} ({error}); convert or remove it") from None
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        raise InputError(f"{file} holds floats of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys instead of scaling them.
        image = Image.fromarray(to_bytes(np.asarray(image) / 65535))
    if image.has_transparency_data or image.mode not in _PROFILED:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    transform = _to_srgb(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert(_PROFILED[image.mode])


@functools.cache
def _register_heif() -> None:
    import pillow_heif  # Registering changes Pillow for the whole process, so not on import.

    pillow_heif.register_heif_opener()


@functools.lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a damaged profile or one of another colour space, which viewers ignore too."""
    try:
        profiles = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform can serve several threads.
        return ImageCms.buildTransform(
            *profiles, mode, _PROFILED[mode], flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError):
        return None


def read_photos(files: Sequence[Path], how: Preprocessing) -> UInt8[np.ndarray, "n h w channels"]:
    """Decodes files in parallel, on white where transparent."""
    if len(files) * math.prod(how.size) * how.channels > MAX_LOADED_BYTES:
        raise InputError(
            f"{len(files):,} photos of {how.size[0]} x {how.size[1]} pixels exceed the limit of "
            f"{MAX_LOADED_BYTES >> 30} GiB in memory; load them with stream=True"
        )
    pixels = np.empty((len(files), *how.size, how.channels), np.uint8)

    def read(index: int) -> None:
        image = open_image(files[index])
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        image = image.convert("L" if how.channels == 1 else "RGB")
        pixels[index] = np.atleast_3d(_fitted(image, how))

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
