"""Turning SVG and PNG drawings into arrays."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import resvg_py
from jaxtyping import Float
from PIL import Image, ImageOps

from patch3d.core.files import check_size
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
    check_size(file)
    try:
        root = ElementTree.parse(file).getroot()
        for element in root.iter():
            _check_self_contained(element)
        text = ElementTree.tostring(root, encoding="unicode")
        png = resvg_py.svg_to_bytes(
            text, width=RESOLUTION, height=RESOLUTION, dpi=96, skip_system_fonts=True
        )
    except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
        raise ValueError(f"cannot use the drawing {file}: {error}") from None
    return Image.open(io.BytesIO(png))


def _check_self_contained(element: ElementTree.Element) -> None:
    """A drawing must look the same on every machine, and read none of its files."""
    tag = element.tag.rpartition("}")[2]
    if tag == "text" and "".join(element.itertext()).strip():
        raise ValueError("it holds text, whose look depends on fonts; convert it to paths")
    for name, value in element.items():
        is_link = name.rpartition("}")[2] == "href" and tag != "a"
        if is_link and not re.match(r"#|data:image/(png|jpeg);", value.strip()):
            raise ValueError(f"it refers to {value[:60]!r}; embed that as a PNG or as paths")
