"""Refusing an SVG that would crash or stall the renderer, or make it read other files."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from artifact_design.signs.svg.document import (
    MARKERS,
    MAX_DEPTH,
    MAX_ELEMENTS,
    SHAPES,
    TOO_DEEP,
    TOO_MANY,
    URL,
    XLINK_HREF,
    Document,
    embedded_bytes,
    href_of,
    is_embedded_svg,
    tag_of,
)
from artifact_design.signs.svg.styles import Styles, attributes_of
from patch3d.core.errors import InputError

MAX_EMBEDDING = 4  # Of SVG images within SVG images.
_PAINTS = ("fill", "stroke", *MARKERS)  # The inherited properties that can refer to elements.
_EFFECTS = ("clip-path", "mask", "filter")
_PATH_CHARACTERS = 500  # So much path data costs as much as one element.
_EMBEDDED_RASTER = re.compile(r"data:image/(png|jpeg);")

_Paints = tuple[str, ...]  # A value for each of `_PAINTS`.
_UNPAINTED = ("",) * len(_PAINTS)


class _Extent(NamedTuple):
    depth: int
    elements: int


def check_extent(document: Document) -> None:
    """Refuses a drawing that is too deep or too large with a copy in each reference's place."""
    _Expansion(document, embedding=0).extent(document.root, _UNPAINTED, level=1)


def check_self_contained(document: Document) -> None:
    """Refuses addresses other than those of the drawing's own elements, PNGs, JPEGs and SVGs."""
    for element in document.root.iter():
        if tag_of(element) == "a":
            continue
        for name in ("href", XLINK_HREF):
            address = element.get(name, "#").strip()
            if is_embedded_svg(address):
                check_self_contained(Document(embedded_bytes(address)))
            elif not address.startswith("#") and not _EMBEDDED_RASTER.match(address):
                raise outside_reference(address)


def outside_reference(address: str) -> InputError:
    return InputError(f"it refers to {address[:60]!r}; embed that as a PNG or as paths")


class _Expansion:
    """Measures a document as the renderer expands it, visiting no element twice in one paint."""

    def __init__(self, document: Document, embedding: int) -> None:
        if embedding > MAX_EMBEDDING:
            raise InputError(
                f"it embeds SVG images more than the limit of {MAX_EMBEDDING} deep; "
                "convert them to paths"
            )
        self._document = document
        self._embedding = embedding
        self._styles = Styles(document)
        self._extents: dict[tuple[Element, _Paints], _Extent] = {}

    def extent(self, element: Element, inherited: _Paints, level: int) -> _Extent:
        if level > MAX_DEPTH:  # A cycle of references ends here too.
            raise InputError(f"{TOO_DEEP}, and remove any reference of an element to itself")
        if (element, inherited) not in self._extents:
            parts = list(self._parts(element, inherited, level + 1))
            depth = 1 + max((part.depth for part in parts), default=0)
            elements = 1 + len(element.get("d", "")) // _PATH_CHARACTERS
            elements += sum(part.elements for part in parts)
            self._extents[element, inherited] = _Extent(depth, elements)
        extent = self._extents[element, inherited]
        if level - 1 + extent.depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if extent.elements > MAX_ELEMENTS:
            raise InputError(TOO_MANY)
        return extent

    def _parts(self, element: Element, inherited: _Paints, level: int) -> Iterator[_Extent]:
        """The extent of each child, and of each thing that the element refers to."""
        values = self._values(element)
        paints = _inherit(inherited, values)
        for child in element:
            yield self.extent(child, paints, level)

        address = "" if tag_of(element) == "a" else href_of(element)
        target = self._document.target(address)
        if is_embedded_svg(address):
            image = Document(embedded_bytes(address))
            yield _Expansion(image, self._embedding + 1).extent(image.root, _UNPAINTED, level)
        elif target is not None:
            context = paints if tag_of(element) == "use" else self._context(target)
            yield self.extent(target, context, level)

        referring = {name: values.get(name, "") for name in _EFFECTS}
        if tag_of(element) in SHAPES:
            referring |= dict(zip(_PAINTS, paints, strict=True))
        for name, value in referring.items():
            for _, address in URL.findall(value):
                if (target := self._document.target(address)) is not None:
                    depth, elements = self.extent(target, self._context(target), level)
                    copies = _vertices(element) if name == "marker-mid" else 1
                    yield _Extent(depth, copies * elements)

    def _values(self, element: Element) -> dict[str, str]:
        declared = attributes_of(element) | self._styles.declared(element)
        return {name: declared[name][0] for name in (*_PAINTS, *_EFFECTS) if name in declared}

    def _context(self, element: Element) -> _Paints:
        """What a pattern, mask or marker inherits, which comes from where it is defined."""
        paints = _UNPAINTED
        for ancestor in self._document.ancestors(element):
            paints = _inherit(paints, self._values(ancestor))
        return paints


def _inherit(inherited: _Paints, values: dict[str, str]) -> _Paints:
    """Plain colours all become empty, since they add nothing to the extent."""
    paints = []
    for name, before in zip(_PAINTS, inherited, strict=True):
        value = values.get(name, "inherit")
        if value == "inherit":
            paints.append(before)
        else:
            paints.append(value if URL.match(value) else "")
    return tuple(paints)


def _vertices(shape: Element) -> int:
    """An upper bound, as each vertex takes at least one number."""
    return max(len(re.findall(r"\d+", shape.get("d", shape.get("points", "")))), 4)
