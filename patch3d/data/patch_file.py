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
    """Any image as a patch. Transparency is kept; an oblong one is centred in a clear square."""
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
    pixels = round(side_mm / _MM_PER_INCH * dpi) if np.isfinite(side_mm * dpi) else 0
    if not 1 <= pixels <= MAX_PRINT_PIXELS or dpi <= 0:
        raise InputError(
            f"{side_mm:g} mm at {dpi:g} dpi make {pixels:,} pixels; "
            f"give a dpi that makes from 1 to {MAX_PRINT_PIXELS:,}"
        )
    return pixels


def export_patch(
    file: str | Path, patch: Float[ArrayLike, "ph pw channels"], side_mm: float, dpi: float = 150
) -> None:
    """Writes a `.png` or a `.pdf` that prints `side_mm` wide at 100%. Both are lossless."""
    file, pixels = Path(file).expanduser(), print_pixels(side_mm, dpi)
    texels, buffer = Image.fromarray(to_bytes(check_patch(patch))), io.BytesIO()
    if file.suffix.lower() == ".png":
        texels.resize((pixels, pixels), Image.Resampling.BOX).save(buffer, "PNG", dpi=(dpi, dpi))
    elif file.suffix.lower() == ".pdf":
        import matplotlib.figure  # Pillow's own PDF writer would compress as JPEG.

        # Enlarged first, so that a viewer that smooths images keeps the texels' edges.
        size = [length * max(512 // length, 1) for length in texels.size]
        large = texels.resize(size, Image.Resampling.BOX)
        figure = matplotlib.figure.Figure((side_mm / _MM_PER_INCH,) * 2, frameon=False)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(np.asarray(large), interpolation="none", aspect="auto", origin="upper")
        axes.set_axis_off()
        with matplotlib.rc_context({"savefig.bbox": None}):
            figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    else:
        raise InputError(f"cannot export to {file}; give a name that ends in .png or .pdf")
    write_bytes(file, buffer.getvalue())
