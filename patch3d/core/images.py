"""Reading photographs as a classifier expects them, and writing images."""

import contextlib
import dataclasses
import functools
import io
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from patch3d.core.checks import as_float
from patch3d.core.classifier import Classifier, Preprocessing

MAX_LOADED_BYTES = 8 * 2**30
_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
_SUFFIXES |= {".webp", ".avif", ".heic", ".heif"}
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


@dataclasses.dataclass(frozen=True, eq=False)
class Photos:
    """Preprocessed photographs. `labels` is None unless every folder names a class."""

    pixels: UInt8[np.ndarray, "n h w 3"]
    labels: Int[np.ndarray, " n"] | None
    files: tuple[Path, ...]

    @functools.cached_property
    def images(self) -> Float[np.ndarray, "n h w 3"]:
        """`pixels` as floats in [0, 1]."""
        return as_float(self.pixels)


def load_images(folder: str | Path, classifier: Classifier) -> Photos:
    """Loads every photo under `folder`, in name order, with the classifier's preprocessing."""
    files, labels = list_images(folder), None
    with contextlib.suppress(ValueError):
        labels = folder_labels(files, folder, classifier)
    return Photos(read_photos(files, classifier.preprocessing), labels, tuple(files))


def list_images(folder: str | Path) -> list[Path]:
    """The image files under `folder`, sorted, leaving out hidden files and folders."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise ValueError(f"there is no folder {str(root)!r}; give a folder of photos")
    files, seen = [], set()
    for parent, folders, names in os.walk(root, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and Path(parent, name).resolve() not in seen
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    files = sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise ValueError(f"{root} holds no images; give a folder of JPEG or PNG photos")
    return files


def folder_labels(files: Sequence[Path], folder: str | Path, classifier: Classifier) -> np.ndarray:
    """Each file's class, from its folder's name: an index, a class name or a WordNet id."""
    root, classes = Path(folder).expanduser(), {}
    for parent in dict.fromkeys(file.parent for file in files):
        if parent == root:
            raise ValueError(f"{root} has photos outside class folders; give each class a folder")
        try:
            classes[parent] = classifier.class_index(parent.name)
        except ValueError as error:
            raise ValueError(f"folder {parent} does not name a class: {error}") from None
    return np.array([classes[file.parent] for file in files], np.int32)


def open_image(file: Path, data: bytes | None = None) -> Image.Image:
    """Decodes a file, or its `data`, upright, as RGB or, if it has transparency, as RGBA."""
    try:
        with Image.open(file if data is None else io.BytesIO(data), formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {file} ({error}); convert or remove it") from None
    if image.mode == "F":
        raise ValueError(f"{file} holds floats of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit greys instead of scaling them.
        image = Image.fromarray(to_bytes(np.asarray(image) / 65535))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def read_images(
    files: Sequence[Path], size: tuple[int, int], fit: Callable[[Image.Image], Image.Image]
) -> UInt8[np.ndarray, "n h w 3"]:
    """Decodes files in parallel, on white where transparent; `fit` brings each to `size`."""
    if len(files) * math.prod(size) * 3 > MAX_LOADED_BYTES:
        raise ValueError(
            f"{len(files):,} photos of {size[0]} x {size[1]} pixels exceed the limit of "
            f"{MAX_LOADED_BYTES >> 30} GiB in memory; load fewer at a time"
        )
    pixels = np.empty((len(files), *size, 3), np.uint8)

    def read(index: int) -> None:
        image = open_image(files[index])
        if image.mode == "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        pixels[index] = np.asarray(fit(image.convert("RGB")))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(read, range(len(files))))
    return pixels


def read_photos(files: Sequence[Path], how: Preprocessing) -> UInt8[np.ndarray, "n h w 3"]:
    """Resizes and crops as timm and torchvision do."""
    wanted = np.array(how.size[::-1])

    def fit(image: Image.Image) -> Image.Image:
        size, least = np.array(image.size), np.floor(wanted / how.crop_fraction)
        axis = np.argmax(least / size)
        resized = np.floor(size * least[axis] / size[axis])
        corner = np.round((resized - wanted) / 2)
        left, top, right, bottom = (np.array([corner, corner + wanted]) * size / resized).flat
        method = Image.Resampling[how.interpolation.upper()]
        return image.resize(how.size[::-1], method, box=(left, top, right, bottom))

    return read_images(files, how.size, fit)


def to_bytes(image: ArrayLike) -> np.ndarray:
    return np.round(np.clip(np.asarray(image), 0, 1) * 255).astype(np.uint8)


def encode_png(image: ArrayLike) -> bytes:
    """An RGB or RGBA image in [0, 1] as an 8-bit PNG."""
    buffer = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(buffer, "PNG")
    return buffer.getvalue()
