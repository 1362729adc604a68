"""SVG and PNG drawings: reading them as arrays, and arranging them into new ones."""

import base64
import dataclasses
import functools
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import resvg_py
from jaxtyping import Float
from PIL import Image, ImageOps

from patch3d.core.errors import InputError
from patch3d.core.files import check_size
from patch3d.core.images import open_image

RESOLUTION = 192
_EMBEDDED_SVG = "data:image/svg+xml;base64,"
_SVG = "http://www.w3.org/2000/svg"
_MAX_NESTING = 4


@dataclasses.dataclass(frozen=True)
class Drawing:
    """A file's name and contents, so that a standard outlives the files that it was read from."""

    name: str
    data: bytes = dataclasses.field(repr=False)

    @staticmethod
    def read(file: Path) -> "Drawing":
        check_size(file)
        try:
            drawing = Drawing(file.name, file.read_bytes())
            if not drawing.pixels[..., 3].any():
                raise InputError("it is empty; draw something in it")
        except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
            raise InputError(f"cannot use the drawing {file}: {error}") from None
        return drawing

    @property
    def is_svg(self) -> bool:
        return self.name.lower().endswith(".svg")

    @functools.cached_property
    def pixels(self) -> Float[np.ndarray, "r r 4"]:
        """RGBA with colours multiplied by alpha, centred on a square of `RESOLUTION` pixels."""
        pixels = np.asarray(self.image(RESOLUTION), np.float32) / 255
        pixels[..., :3] *= pixels[..., 3:]
        return pixels

    def image(self, side: int) -> Image.Image:
        """RGBA, centred on a square."""
        whole = self._image(side).convert("RGBA")
        return ImageOps.pad(whole, (side, side), Image.Resampling.HAMMING)

    def _image(self, side: int = RESOLUTION) -> Image.Image:
        if not self.is_svg:
            return open_image(Path(self.name), self.data)
        text = ElementTree.tostring(_self_contained(self.data), encoding="unicode")
        png = resvg_py.svg_to_bytes(text, width=side, height=side, dpi=96, skip_system_fonts=True)
        return Image.open(io.BytesIO(png))

    def link(self) -> str:
        """A data URI. As an image's source, a drawing cannot run scripts or restyle others."""
        if self.is_svg:
            return _EMBEDDED_SVG + base64.b64encode(self.data).decode()
        png = io.BytesIO()
        self._image().save(png, "PNG")
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _self_contained(data: bytes, depth: int = 0) -> ElementTree.Element:
    """Parses a drawing, which must look the same on every machine and read none of its files."""
    root = ElementTree.fromstring(data)
    for element in root.iter():
        tag = element.tag.rpartition("}")[2]
        if tag == "text" and "".join(element.itertext()).strip():
            raise InputError("it holds text, whose look depends on fonts; convert it to paths")
        for name, value in element.items():
            if name.rpartition("}")[2] != "href" or tag == "a":
                continue
            if value.startswith(_EMBEDDED_SVG) and depth < _MAX_NESTING:
                _self_contained(base64.b64decode(value.removeprefix(_EMBEDDED_SVG)), depth + 1)
            elif not re.match(r"#|data:image/(png|jpeg);", value.strip()):
                raise InputError(f"it refers to {value[:60]!r}; embed that as a PNG or as paths")
    return root


def from_path(
    name: str, path: str, side: float, fill: str = "#000", rule: str = "nonzero"
) -> Drawing:
    """An SVG of one filled path, on a square canvas."""
    root = ElementTree.Element("svg", xmlns=_SVG, viewBox=f"0 0 {side} {side}")
    ElementTree.SubElement(root, "path", {"fill-rule": rule}, fill=fill, d=path)
    return Drawing(name, ElementTree.tostring(root))


class Layer(NamedTuple):
    """A drawing's square canvas at (x, y) with this side, as fractions; in one `color` if given."""

    drawing: Drawing
    x: float = 0.0
    y: float = 0.0
    side: float = 1.0
    color: Sequence[float] | None = None


def arrange(name: str, layers: Sequence[Layer]) -> Drawing:
    """An SVG of the layers, the first at the bottom. Vector drawings stay vector."""
    root = ElementTree.Element("svg", xmlns=_SVG, viewBox="0 0 1000 1000")
    for number, (drawing, x, y, side, color) in enumerate(layers):
        box = {"x": x, "y": y, "width": side, "height": side}
        attributes = {key: f"{1000 * value:.2f}" for key, value in box.items()}
        if color is not None:
            matrix = " ".join(f"0 0 0 0 {channel:.5f}" for channel in color) + " 0 0 0 1 0"
            how = {"id": f"ink{number}", "color-interpolation-filters": "sRGB"}
            ElementTree.SubElement(
                ElementTree.SubElement(root, "filter", how), "feColorMatrix", values=matrix
            )
            attributes["filter"] = f"url(#ink{number})"
        ElementTree.SubElement(root, "image", attributes, href=drawing.link())
    return Drawing(name, ElementTree.tostring(root))


def ink_box(alpha: Float[np.ndarray, "r r"]) -> Float[np.ndarray, "4"]:
    """The left, top, right and bottom of what is drawn, as fractions of the canvas."""
    rows, cols = np.nonzero(alpha >= alpha.max() / 2)
    return np.array([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]) / len(alpha)
