"""Rewriting an SVG so that the renderer draws all of it, or else refusing it.

The result holds only the elements that are drawn. Its style sheets are applied, its colours
are in hex, and its embedded pictures are PNGs in sRGB.
"""

import io
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from artifact_design.signs.svg import values
from artifact_design.signs.svg.document import (
    MARKERS,
    NAMESPACE,
    SHAPES,
    XLINK_HREF,
    Document,
    data_address,
    embedded_bytes,
    href_of,
    is_embedded_svg,
    tag_of,
)
from artifact_design.signs.svg.limits import check_extent, outside_reference
from artifact_design.signs.svg.styles import Declared, Styles, attributes_of
from artifact_design.signs.svg.unsupported import (
    GRADIENTS,
    PLAIN_REMEDY,
    check_supported,
    unsupported,
)
from patch3d.core.errors import InputError
from patch3d.data.images import open_image

_GRAPHICS = {"a", "g", "image", "svg", "switch", "use", *SHAPES}
_DEFINITIONS = {"clipPath", "filter", "marker", "mask", "pattern", "symbol", *GRADIENTS}
_UNDRAWN = {
    *("color-profile", "cursor", "defs", "desc", "font", "font-face", "metadata", "style"),
    *("title", "view", "hatch", "meshgradient", "solidColor", "solidcolor", *_DEFINITIONS),
}
_TEXTS = {"text", "flowRoot"}
_REFERABLE = {
    **dict.fromkeys(("fill", "stroke"), frozenset({"pattern", *GRADIENTS})),
    **dict.fromkeys(MARKERS, frozenset({"marker"})),
    "clip-path": frozenset({"clipPath"}),
    "filter": frozenset({"filter"}),
    "mask": frozenset({"mask"}),
}
_STYLE_ONLY = ("background-color", "isolation", "mix-blend-mode")  # These have no attribute.
_LEFT_OUT = {"class", "href", "id", "requiredFeatures", "style", *_STYLE_ONLY}
_TRACKED = ("stroke", "stroke-dasharray", "visibility")  # The inherited properties needed here.
_VARIABLE = re.compile(r"var\(\s*(--[\w-]+)\s*(?:,\s*(.*?))?\s*\)")


def cleaned(data: bytes) -> bytes:
    """An SVG that the renderer draws as browsers draw `data`.

    Raises:
        InputError: Naming the first thing that the file draws and the renderer cannot.
    """
    document = Document(data)
    check_extent(document)
    return _Cleaner(document).result()


class _Cleaner:
    """Walks what a document draws, and notes the attributes that each such element should have."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._styles = Styles(document)
        self._kept: dict[Element, dict[str, str]] = {}
        self._names: dict[Element, str] = {}  # Of the elements that are referred to.

    def result(self) -> bytes:
        if self._document.links_style_sheet:
            raise InputError("it links to a style sheet; export it with its styles inside")
        if self._styles.unread:
            raise InputError(
                f"its style sheet has {self._styles.unread[0][:60]!r}, which is not supported; "
                "export it with presentation attributes"
            )
        self._draw(self._document.root, inherited={})
        root = self._copy(self._document.root)
        root.set("xmlns", NAMESPACE)
        return ElementTree.tostring(root)

    def _copy(self, element: Element) -> Element:
        copy = Element(tag_of(element), self._kept.get(element, {"display": "none"}))
        if element in self._names:
            copy.set("id", self._names[element])
        copy.extend([self._copy(child) for child in element if child in self._kept])
        return copy

    def _declared(self, element: Element) -> Declared:
        return attributes_of(element) | self._styles.declared(element)

    def _value(self, element: Element, name: str, default: str = "") -> str:
        return self._declared(element).get(name, (default,))[0].lower()

    def _draw(self, element: Element, inherited: dict[str, str]) -> None:
        tag = tag_of(element)
        if tag not in _DEFINITIONS and not self._is_displayed(element):
            return
        inherited = self._inherit(element, inherited)
        if tag in _TEXTS or tag == "foreignObject":
            if self._shows_content(element, inherited):
                raise InputError(
                    "it holds HTML in a <foreignObject>; convert that to paths"
                    if tag == "foreignObject"
                    else "it holds text, whose look depends on fonts; convert it to paths"
                )
            return
        is_hidden_image = tag == "image" and not _is_visible(inherited)
        is_empty_script = tag == "script" and not ((element.text or "").strip() or href_of(element))
        if is_hidden_image or is_empty_script:
            return
        if tag not in _GRAPHICS | _DEFINITIONS | {"stop"} and not tag.startswith("fe"):
            raise InputError(f"it has a <{tag}>, which is not supported; {PLAIN_REMEDY}")
        is_root = element is self._document.root
        check_supported(element, self._styles.declared(element), inherited, is_root)
        self._keep(element)
        if tag == "use" and href_of(element):
            self._draw(self._target(href_of(element)), inherited)
        for child in self._drawn_children(element):
            self._draw(child, inherited)

    def _is_displayed(self, element: Element) -> bool:
        return self._value(element, "display") != "none" and _has_extensions(element)

    def _inherit(self, element: Element, inherited: dict[str, str]) -> dict[str, str]:
        declared = self._declared(element)
        own_values = {name: declared[name][0].lower() for name in _TRACKED if name in declared}
        return inherited | {name: value for name, value in own_values.items() if value != "inherit"}

    def _drawn_children(self, element: Element) -> list[Element]:
        """Editors' own elements, which are in other namespaces, are never drawn."""
        children = [
            child
            for child in element
            if tag_of(child) not in _UNDRAWN and not tag_of(child).startswith("{")
        ]
        if tag_of(element) == "switch":
            return [child for child in children if _has_extensions(child)][:1]
        return children

    def _shows_content(self, element: Element, inherited: dict[str, str]) -> bool:
        """Whether text, or HTML, has anything visible."""
        if self._value(element, "display") == "none" or self._value(element, "opacity") == "0":
            return False
        pieces = [element.text, *(child.tail for child in element)]
        has_letters = any((piece or "").strip() for piece in pieces) or tag_of(element) == "tref"
        if (has_letters or "xhtml" in element.tag) and _is_visible(inherited):
            return True
        return any(
            self._shows_content(child, self._inherit(child, inherited))
            for child in element
            if tag_of(child) not in _UNDRAWN
        )

    def _keep(self, element: Element) -> None:
        """Notes the element's attributes in the renderer's spelling, and draws what they name."""
        if element in self._kept:
            return
        attributes = self._kept[element] = {}
        is_root = element is self._document.root
        for name, (value,) in attributes_of(element).items():
            if name in _LEFT_OUT or name in values.PROPERTIES or name.startswith("{"):
                continue
            is_page_size = is_root and name in ("x", "y", "width", "height")
            if name not in values.ATTRIBUTES or is_page_size:
                attributes[name] = value
            elif value != "auto":
                attributes[name] = self._read(name, (value,), values.ATTRIBUTES[name])

        readers = values.PROPERTIES
        if is_root:
            readers = readers | {"background-color": values.PROPERTIES["fill"]}
        styled = self._styles.declared(element)
        properties = {
            name: self._read(name, candidates, readers[name])
            for name, candidates in self._declared(element).items()
            if name in readers and (name in styled or name not in _STYLE_ONLY)
        }
        if tag_of(element) in _DEFINITIONS:
            properties.pop("display", None)
        style = [f"{name}:{properties.pop(name)}" for name in _STYLE_ONLY if name in properties]
        attributes |= {name: value for name, value in properties.items() if value}
        if style:
            attributes["style"] = ";".join(style)
        if href_of(element) and tag_of(element) != "a":
            attributes[XLINK_HREF] = self._link(element)

    def _read(self, name: str, candidates: tuple[str, ...], reader: values.Reader) -> str:
        """The first of a value and its fallbacks that the renderer knows."""
        for candidate in candidates:
            text = self._resolved(candidate)
            address, rest = values.split_reference(text)
            if address is not None and name in _REFERABLE:
                is_paint = name in ("fill", "stroke")
                if is_paint and rest and address[:1] == "#" and self._is_missing(address):
                    text = rest
                elif is_paint or not rest:
                    return f"url({self._refer(address, _REFERABLE[name])})"
            if text.lower() == "inherit":
                return "inherit"
            if (spelling := reader(text)) is not None:
                return spelling
        if reader is values.color or name in ("fill", "stroke"):
            raise InputError(
                f"its {name} is {candidates[0][:60]!r}, with no sRGB fallback; "
                "give that colour as #rrggbb"
            )
        raise unsupported(name, candidates[0])

    def _resolved(self, text: str) -> str:
        """The value of a CSS variable that the root alone sets, or that nothing sets."""
        if "var(" not in text:
            return text
        root = self._document.root
        if variable := _VARIABLE.fullmatch(text):
            name, default = variable.groups()
            setters = [element for element in root.iter() if name in self._styles.declared(element)]
            if setters == [root]:
                return self._styles.declared(root)[name][0]
            if not setters and default:
                return default
        raise InputError(f"it uses the CSS variable {text[:60]!r}; write the value in its place")

    def _link(self, element: Element) -> str:
        address = href_of(element)
        tag = tag_of(element)
        if tag in ("image", "feImage") and address.lower().startswith("data:"):
            return _embedded_image(address)
        if tag == "use":  # `_draw` draws the target, since that inherits from each use.
            return self._name(self._target(address))
        if tag == "feImage":
            return self._refer(address, frozenset(_GRAPHICS))
        return self._refer(address, frozenset(GRADIENTS if tag in GRADIENTS else {tag}))

    def _is_missing(self, address: str) -> bool:
        return self._document.target(address) is None

    def _target(self, address: str) -> Element:
        if not address.startswith("#"):
            raise outside_reference(address)
        target = self._document.target(address)
        if target is None:
            raise InputError(
                f"it refers to {address[:60]!r}, which it lacks; remove that reference"
            )
        return target

    def _refer(self, address: str, tags: frozenset[str]) -> str:
        """Draws a definition, such as a gradient, and returns its new address."""
        target = self._target(address)
        if tag_of(target) not in tags:
            raise InputError(
                f"it uses the <{tag_of(target)}> {address[:60]!r} where only "
                f"{', '.join(sorted(tags))} are supported; {PLAIN_REMEDY}"
            )
        is_new = target not in self._names
        name = self._name(target)
        if is_new:
            inherited: dict[str, str] = {}
            for ancestor in self._document.ancestors(target):
                inherited = self._inherit(ancestor, inherited)
            self._draw(target, inherited)
        return name

    def _name(self, target: Element) -> str:
        """A plain address for an element, which stays in its place among its ancestors."""
        if target not in self._names:
            self._names[target] = f"id{len(self._names)}"
            for ancestor in self._document.ancestors(target):
                self._keep(ancestor)
        return "#" + self._names[target]


def _has_extensions(element: Element) -> bool:
    """Whether browsers have the extensions that an element requires. They have only XHTML."""
    return "xhtml" in element.get("requiredExtensions", "xhtml")


def _is_visible(inherited: dict[str, str]) -> bool:
    return inherited.get("visibility", "visible") == "visible"


def _embedded_image(address: str) -> str:
    data = embedded_bytes(address)
    if is_embedded_svg(address):
        return data_address("image/svg+xml", cleaned(data))
    try:
        picture = open_image(Path("picture"), data)
    except InputError:
        raise InputError("a picture in it is damaged or too large; embed that as a PNG") from None
    png = io.BytesIO()
    picture.save(png, "PNG", icc_profile=None, compress_level=1)
    return data_address("image/png", png.getvalue())
