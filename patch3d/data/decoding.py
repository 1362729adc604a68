"""Decoding an image file to upright 8-bit sRGB, or refusing it by name."""

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError

from patch3d.core.errors import InputError

MAX_PIXELS = 250_000_000  # Phones' largest photos have 200 million.
SUFFIXES = {
    "JPEG": (".jpg", ".jpeg", ".jfif", ".jpe", ".mpo"),
    "HEIF": (".heic", ".heif", ".hif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
}
"""The formats that are read, by Pillow's names. A file's contents decide which one it has."""

_FORMATS = sorted(SUFFIXES, key=lambda name: name == "HEIF")  # HEIF would also claim some AVIFs.
# glibc keeps freed blocks of under 32 MiB for each thread, and Pillow's usual ones are that small.
_BLOCK_BYTES = 64 * 2**20
_MODE_IN_SRGB = {"RGB": "RGB", "RGBA": "RGBA", "L": "RGB", "CMYK": "RGB"}
_DAMAGED = (EOFError, OSError, RuntimeError, SyntaxError, ValueError)  # As decoders report it.
_TOO_LARGE = (Image.DecompressionBombError, Image.DecompressionBombWarning)
_FEWER_BITS = (
    "uses only the darkest quarter of its 16-bit range, as a sensor's 8- to 14-bit values do; "
    "scale them to the whole range, or save it with 8 bits"
)


class _LargeImageSettings:
    """Sets Pillow up for images of `MAX_PIXELS` while any thread is within.

    Pillow's settings hold for the whole process, so the last thread to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._usual_limit: int | None = None
        self._usual_block_bytes = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._threads == 0:
                self._usual_limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = MAX_PIXELS
                # Up to twice its limit, Pillow only warns. The filter matches no other limit.
                message = f".* exceeds limit of {MAX_PIXELS} pixels"
                warnings.filterwarnings("error", message, Image.DecompressionBombWarning)
                self._usual_block_bytes = Image.core.get_block_size()
                Image.core.set_block_size(_BLOCK_BYTES)
            self._threads += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads -= 1
            if self._threads == 0:
                Image.MAX_IMAGE_PIXELS = self._usual_limit
                Image.core.set_block_size(self._usual_block_bytes)


class _PixelBudget:
    """Bounds memory: threads wait so that they hold at most `MAX_PIXELS` pixels between them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held = 0

    @contextlib.contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._held == 0 or self._held + pixels <= MAX_PIXELS)
            self._held += pixels
        try:
            yield
        finally:
            with self._changed:
                self._held -= pixels
                self._changed.notify_all()


_LARGE_IMAGE_SETTINGS = _LargeImageSettings()
_PIXEL_BUDGET = _PixelBudget()


@contextlib.contextmanager
def decoded(file: Path, data: bytes | None = None) -> Iterator[Image.Image]:
    """Decodes a file, or its `data`, upright and in sRGB: as RGBA if it has transparency.

    The image counts against the memory that decoding threads share until the context ends.
    """
    with contextlib.ExitStack() as stack:
        try:
            stored = stack.enter_context(_opened(file, data))
            stack.enter_context(_PIXEL_BUDGET.holding(stored.width * stored.height))
            image = _in_srgb(stored)
        except _TOO_LARGE:
            raise InputError(
                f"{file} exceeds the limit of {MAX_PIXELS / 1e6:g} megapixels; scale it down"
            ) from None
        except UnidentifiedImageError:
            raise InputError(
                f"cannot read the image {file} (it is damaged, or of a format or sample type that "
                "is not read); save it as an 8-bit JPEG or PNG, or remove it"
            ) from None
        except InputError as error:
            raise InputError(f"{file} {error}") from None
        except _DAMAGED as error:
            raise InputError(
                f"cannot read the image {file} ({error}); convert or remove it"
            ) from None
        yield image


def is_image(file: Path) -> bool:
    """Whether the file begins as an image of a format that is read, whatever its name."""
    try:
        with _opened(file):
            return True
    except _TOO_LARGE:
        return True
    except _DAMAGED:
        return False


@contextlib.contextmanager
def _opened(file: Path, data: bytes | None = None) -> Iterator[Image.Image]:
    _register_heif()
    # Given a path, Pillow 11 maps the file into memory, and then scrambles rotated grey TIFFs.
    stream = file.open("rb") if data is None else io.BytesIO(data)
    with stream, _LARGE_IMAGE_SETTINGS, Image.open(stream, formats=_FORMATS) as stored:
        yield stored


@functools.cache
def _register_heif() -> None:
    import pi_heif  # Registering changes Pillow for the whole process, so not on import.

    pi_heif.register_heif_opener()


def _in_srgb(image: Image.Image) -> Image.Image:
    """Loads an opened file. Each step copies the pixels only if it has something to change."""
    _check_one_picture(image)
    bits = _sample_bits(image)
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):
        image = _deep_grey_as_bytes(image, bits)
    elif bits == 16:
        _check_deep_colour(image)
    if image.mode == "La":  # Premultiplied grey converts to nothing else.
        image = image.convert("LA")
    if image.has_transparency_data:
        image = in_mode(image, "RGBA")
    elif image.mode not in _MODE_IN_SRGB:
        image = image.convert("RGB")
    transform = _to_srgb(profile, image.mode) if profile else None
    return transform.apply(image) if transform else in_mode(image, _MODE_IN_SRGB[image.mode])


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """As `image.convert(mode)`, without the copy that Pillow makes when nothing changes."""
    return image if image.mode == mode else image.convert(mode)


def _check_one_picture(image: Any) -> None:
    """Refuses animations and stacks of pages, of which Pillow would give only the first."""
    # A JPEG or HEIF file names its main picture. Phones add previews and depth maps to it.
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return
    if image.format == "TIFF":
        pages: Any = ImageSequence.Iterator(image)
        is_preview = [page.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1 for page in pages]
        if is_preview.count(False) == 1:
            image.seek(is_preview.index(False))
            return
    raise InputError("holds several frames or pages; save each one that you want as its own file")


def _sample_bits(image: Any) -> int:
    """The bits of each stored sample, which must be an unsigned integer. Call it before loading."""
    if image.mode == "F":
        raise InputError("holds floats of unknown range; save it with 8 or 16 bits")
    if image.format == "TIFF":
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [1]))
        is_signed = 2 in image.tag_v2.get(ExifTags.Base.SampleFormat, [])
        if is_signed or bits > 16:
            raise InputError(
                f"holds {'signed ' if is_signed else ''}{bits}-bit integers of unknown range; "
                "save it with 8 or 16 unsigned bits"
            )
        is_planar = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
        if bits > 8 and is_planar and len(image.getbands()) > 1 and not image.use_load_libtiff:
            # Pillow 11 takes the bytes of uncompressed planes for 8-bit samples.
            raise InputError("holds its 16-bit colours in separate planes; save it with 8 bits")
        return bits
    if image.format in ("PNG", "PPM") and image.tile:
        layout = image.tile[0].args  # Pillow's raw mode; for a PPM, perhaps with the top value.
        if ";16" in layout or layout[-1] == 65535:
            return 16
    return 16 if image.mode.startswith("I") else 8


def _deep_grey_as_bytes(image: Image.Image, bits: int) -> Image.Image:
    """Scales greys of over 8 bits, which Pillow would clip."""
    samples = np.asarray(image)
    white = 2**bits - 1
    levels = np.round(np.arange(white + 1) / white * 255).astype(np.uint8)
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        levels = levels[::-1]  # In this kind of TIFF, zero is white.
    # Multiples of 257 are 8-bit values spread over the whole range, however dark they are.
    if bits == 16 and samples.max() < 2**14 and (samples % 257).any():
        raise InputError(_FEWER_BITS)
    grey = Image.fromarray(levels[samples])
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(samples != image.info["transparency"]).convert("L"))
    return grey


def _check_deep_colour(image: Any) -> None:
    """Pillow has kept the upper byte of each 16-bit sample."""
    extrema = dict(zip(image.getbands(), image.getextrema(), strict=True))
    lowest_alpha, highest_alpha = extrema.pop("A", (255, 255))
    is_cut_out = lowest_alpha < highest_alpha  # Such as a black drawing on a clear ground.
    if not is_cut_out and max(highest for _, highest in extrema.values()) < 2**6:
        raise InputError(_FEWER_BITS)


@functools.lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a damaged profile or one of another colour space, which viewers ignore too."""
    try:
        profiles = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform can serve several threads.
        return ImageCms.buildTransform(
            *profiles, mode, _MODE_IN_SRGB[mode], flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError):
        return None
