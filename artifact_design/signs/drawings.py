"""SVG and PNG drawings: reading them as arrays, and arranging them into new ones."""

import dataclasses
import functools
import io
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image, ImageOps

from artifact_design.signs.svg.cleaning import cleaned
from artifact_design.signs.svg.document import NAMESPACE, data_address
from artifact_design.signs.svg.rendering import render
from patch3d.core.errors import InputError
from patch3d.data.files import check_size
from patch3d.data.images import open_image

RESOLUTION = 192
_ROUNDING = 3.5 / 255  # Two readings of one colour, or of one JPEG, differ by less.


@dataclasses.dataclass(frozen=True)
class Drawing:
    """A file's name and contents, so that a standard outlives the files that it was read from."""

    name: str
    data: bytes = dataclasses.field(repr=False)

    @staticmethod
    def read(file: Path, accepted: Container[str] = ()) -> "Drawing":
        """Reads an SVG or a PNG. An SVG that the renderer would misread is rewritten or refused.

        Args:
            accepted: The links of drawings that are to stay as they are.
        """
        check_size(file)
        try:
            drawing = Drawing(file.name, file.read_bytes())
            if drawing.is_svg and drawing.link() not in accepted:
                drawing = drawing._faithful()
            if not drawing.pixels[..., 3].any():
                raise InputError("it is empty; draw something in it")
        except OSError as error:
            raise InputError(f"cannot read the drawing {file}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"cannot use the drawing {file}: {error}") from None
        return drawing

    def _faithful(self) -> "Drawing":
        """The cleaned SVG, or this one if it looks the same, for its layers and its credit."""
        clean = Drawing(self.name, cleaned(self.data))
        expected = clean.pixels
        try:
            return self if np.abs(self.pixels - expected).max() < _ROUNDING else clean
        except InputError:  # For something that it does not draw, such as a hidden photo's path.
            return clean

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
        return Image.open(io.BytesIO(render(self.data, side)))

    def link(self) -> str:
        """A data URI. As an image's source, a drawing cannot run scripts or restyle others."""
        if self.is_svg:
            return data_address("image/svg+xml", self.data)
        png = io.BytesIO()
        self._image().save(png, "PNG")
        return data_address("image/png", png.getvalue())


def from_path(
    name: str, path: str, side: float, fill: str = "#000", rule: str = "nonzero"
) -> Drawing:
    """An SVG of one filled path, on a square canvas."""
    root = ElementTree.Element("svg", xmlns=NAMESPACE, viewBox=f"0 0 {side} {side}")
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
    root = ElementTree.Element("svg", xmlns=NAMESPACE, viewBox="0 0 1000 1000")
    for number, (drawing, x, y, side, color) in enumerate(layers):
        box = {"x": x, "y": y, "width": side, "height": side}
        attributes = {key: f"{1000 * value:.2f}" for key, value in box.items()}
        if color is not None:
            matrix = " ".join(f"0 0 0 0 {channel:.5f}" for channel in color) + " 0 0 0 1 0"
            ink = {"id": f"ink{number}", "color-interpolation-filters": "sRGB"}
            ElementTree.SubElement(
                ElementTree.SubElement(root, "filter", ink), "feColorMatrix", values=matrix
            )
            attributes["filter"] = f"url(#ink{number})"
        ElementTree.SubElement(root, "image", attributes, href=drawing.link())
    return Drawing(name, ElementTree.tostring(root))


def ink_box(alpha: Shaped[np.ndarray, "r r"]) -> Float[np.ndarray, "4"]:
    """The left, top, right and bottom of what is drawn, as fractions of the canvas."""
    rows, cols = np.nonzero(alpha >= alpha.max() / 2)
    return np.array([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1]) / len(alpha)
