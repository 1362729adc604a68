"""Turning SVG and PNG drawings into arrays."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import resvg_py
from jaxtyping import Float
from PIL import Image, ImageOps

from patch3d.core.files import read_text
from patch3d.core.images import open_image

RESOLUTION = 192


def read_drawing(file: Path) -> Float[np.ndarray, "r r 4"]:
    """RGBA with colours multiplied by alpha, centred on a square of `RESOLUTION` pixels."""
    image = _rasterize(file) if file.suffix.lower() == ".svg" else open_image(file)
    size, method = (RESOLUTION, RESOLUTION), Image.Resampling.HAMMING
    pixels = np.asarray(ImageOps.pad(image.convert("RGBA"), size, method), np.float32) / 255
    if not pixels[..., 3].any():
        raise ValueError(f"the drawing {file} is empty; draw something in it")
    pixels[..., :3] *= pixels[..., 3:]
    return pixels


def _rasterize(file: Path) -> Image.Image:
    text = read_text(file)
    try:
        for element in ElementTree.fromstring(text).iter():
            for name, value in element.items():
                is_link = name.rpartition("}")[2] == "href"
                if is_link and not re.match(r"#|data:image/(png|jpeg);", value.strip()):
                    raise ValueError(
                        f"it refers to {value[:60]!r}; embed that as a PNG or as paths"
                    )
        # Without system fonts, a drawing looks the same on every machine.
        if re.search(r"<(\w+:)?text[\s>]", text):
            raise ValueError("it holds text, whose look depends on fonts; convert it to paths")
        png = resvg_py.svg_to_bytes(
            text, width=RESOLUTION, height=RESOLUTION, dpi=96, skip_system_fonts=True
        )
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"cannot use the drawing {file}: {error}") from None
    return Image.open(io.BytesIO(png))
