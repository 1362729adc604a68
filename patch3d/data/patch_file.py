"""Patches and their outlines as image files, and export at true size for printing."""

import io
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float
from PIL import Image, ImageOps

from patch3d.core.checks import as_float, check_patch
from patch3d.core.errors import InputError
from patch3d.data.files import write_bytes
from patch3d.data.images import open_image, to_bytes

MAX_PRINT_PIXELS = 9000  # On a side: 762 mm at 300 dpi. Pillow distrusts larger files.
_MAX_TEXELS = 512  # Finer detail is far below a classifier's pixels.
_MM_PER_INCH = 25.4


def load_patch(file: str | Path) -> Float[np.ndarray, "r r channels"]:
    """Loads any image as a patch.

    Args:
        file: An image, which is shrunk if a side has over 512 pixels. An oblong one is centred
            in a transparent square.

    Returns:
        A square of RGB values in [0, 1], with opacity as a fourth channel if it has any.
    """
    image = open_image(Path(file).expanduser())
    image.thumbnail((_MAX_TEXELS, _MAX_TEXELS), Image.Resampling.BOX, reducing_gap=None)
    if image.width != image.height:
        image = ImageOps.pad(image.convert("RGBA"), (max(image.size),) * 2, color=(0, 0, 0, 0))
    return as_float(np.asarray(image))


def outline(shape: str, resolution: int) -> Float[np.ndarray, "r r"] | None:
    """The opacity of a `round` patch, or of one shaped like an image's white; None if `square`."""
    if shape == "square":
        return None
    if shape == "round":
        y, x = np.indices((resolution, resolution)) + 0.5 - resolution / 2
        return np.clip(resolution / 2 - np.hypot(x, y) + 0.5, 0, 1).astype(np.float32)
    if not Path(shape).is_file():
        raise InputError(f"shape is {shape!r}; give square, round or an image file")
    grey, alpha = np.moveaxis(np.asarray(open_image(Path(shape)).convert("LA")), -1, 0)
    # A drawing on a transparent ground marks its shape by being there, whatever its colour.
    inside = Image.fromarray(alpha if alpha.min() < 128 else grey)
    fitted = np.asarray(ImageOps.pad(inside, (resolution, resolution), Image.Resampling.BOX))
    if fitted.max() < 128:
        raise InputError(f"the shape {shape} is empty; make it white where the patch lies")
    return as_float(fitted)


def print_pixels(side_mm: float, dpi: float) -> int:
    """The pixels along the side of a print. Raises `InputError` if there are none or too many."""
    pixels = round(side_mm / _MM_PER_INCH * dpi) if np.isfinite(side_mm * dpi) else 0
    if not 1 <= pixels <= MAX_PRINT_PIXELS or dpi <= 0:
        raise InputError(
            f"{side_mm:g} mm at {dpi:g} dpi make {pixels:,} pixels; "
            f"give a dpi that makes from 1 to {MAX_PRINT_PIXELS:,}"
        )
    return pixels


def export_patch(file: str | Path, patch: ArrayLike, side_mm: float, dpi: float = 150) -> None:
    """Writes a patch for printing at its true size, without loss.

    Args:
        file: A name that ends in `.png` or `.pdf`.
        patch: RGB or RGBA values of shape (height, width, channels), in [0, 1] or as bytes.
        side_mm: The side of the print in millimetres, when it is printed at 100%.
        dpi: A PNG's resolution in dots per inch. The side may have up to 9,000 dots.
    """
    file = Path(file).expanduser()
    pixels = print_pixels(side_mm, dpi)
    texels = Image.fromarray(to_bytes(check_patch(patch)))
    if file.suffix.lower() == ".png":
        write_bytes(file, _png(texels, pixels, dpi))
    elif file.suffix.lower() == ".pdf":
        write_bytes(file, _pdf(texels, side_mm))
    else:
        raise InputError(f"cannot export to {file}; give a name that ends in .png or .pdf")


def _png(texels: Image.Image, pixels: int, dpi: float) -> bytes:
    buffer = io.BytesIO()
    texels.resize((pixels, pixels), Image.Resampling.BOX).save(buffer, "PNG", dpi=(dpi, dpi))
    return buffer.getvalue()


def _pdf(texels: Image.Image, side_mm: float) -> bytes:
    import matplotlib.figure  # Pillow's own PDF writer would compress as JPEG.

    # Enlarged first, so that a viewer that smooths images keeps the texels' edges.
    size = [length * max(_MAX_TEXELS // length, 1) for length in texels.size]
    large = texels.resize(size, Image.Resampling.BOX)
    figure = matplotlib.figure.Figure((side_mm / _MM_PER_INCH,) * 2, frameon=False)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(np.asarray(large), interpolation="none", aspect="auto", origin="upper")
    axes.set_axis_off()
    buffer = io.BytesIO()
    with matplotlib.rc_context({"savefig.bbox": None}):
        figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()
