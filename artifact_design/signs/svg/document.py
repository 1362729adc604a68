"""An SVG file as a tree of elements, and the references between them."""

import base64
import re
from urllib.parse import unquote, unquote_to_bytes
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from patch3d.core.errors import InputError
from patch3d.data.files import MAX_TEXT_BYTES

NAMESPACE = "http://www.w3.org/2000/svg"
XLINK_HREF = "{http://www.w3.org/1999/xlink}href"
SHAPES = {"circle", "ellipse", "line", "path", "polygon", "polyline", "rect"}
MARKERS = ("marker-start", "marker-mid", "marker-end")
MAX_DEPTH = 100  # The renderer needs about 20 kB of stack for each level.
MAX_ELEMENTS = 200_000
MAX_ENTITIES = 1000  # Illustrator declares about ten, and older releases one for each style.
TOO_DEEP = f"it nests more than the limit of {MAX_DEPTH} levels; ungroup it"
TOO_MANY = (
    f"it has more than the limit of {MAX_ELEMENTS:,} elements, counting each copy; simplify it"
)
URL = re.compile(r"""url\(\s*(["']?)(.*?)\1\s*\)""", re.IGNORECASE | re.DOTALL)


class Document:
    """A parsed SVG. `by_id` has the first element with each id, which is the one that counts."""

    def __init__(self, data: bytes) -> None:
        data = data.lstrip()  # XML allows nothing before its declaration, but editors add lines.
        survey = _Survey()
        try:
            survey.read(data)
            self.root = ElementTree.fromstring(data)
        except InputError:
            raise
        except (ElementTree.ParseError, expat.ExpatError, LookupError, ValueError) as error:
            raise InputError(f"it is not valid XML ({error}); export it again as SVG") from None
        if tag_of(self.root) != "svg":
            raise InputError(f"it begins with <{tag_of(self.root)}>; export it again as SVG")
        self.links_style_sheet = "xml-stylesheet" in survey.instructions
        elements = list(self.root.iter())
        self.parents = {child: parent for parent in elements for child in parent}
        self.by_id = {each.attrib["id"]: each for each in reversed(elements) if each.get("id")}

    def target(self, address: str) -> Element | None:
        """The element that an address such as `#arrow` names."""
        if not address.startswith("#"):
            return None
        return self.by_id.get(address[1:], self.by_id.get(unquote(address[1:])))

    def ancestors(self, element: Element) -> list[Element]:
        """The elements around this one, the root first."""
        parent = self.parents.get(element)
        return [] if parent is None else [*self.ancestors(parent), parent]


def tag_of(element: Element) -> str:
    """The bare name of an SVG element. One of another namespace keeps that, in braces."""
    return element.tag.removeprefix(f"{{{NAMESPACE}}}")


def href_of(element: Element) -> str:
    return element.get("href", element.get(XLINK_HREF, "")).strip()


def is_embedded_svg(address: str) -> bool:
    return address.lower().startswith("data:image/svg")


def embedded_bytes(address: str) -> bytes:
    """The contents of a `data:` address."""
    header, _, body = address.partition(",")
    data = unquote_to_bytes(body)
    if not header.lower().endswith("base64"):
        return data
    try:
        return base64.b64decode(data + b"==")
    except ValueError:
        raise InputError("an image that it embeds is damaged; embed that again") from None


def data_address(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


class _Survey:
    """A first pass, which refuses a file that is too deep or too large with entities expanded."""

    def __init__(self) -> None:
        self.instructions: set[str] = set()
        self._depth = 0
        self._elements = 0
        self._entities = 0
        self._characters = 0

    def read(self, data: bytes) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = self._entity
        parser.ProcessingInstructionHandler = lambda name, _: self.instructions.add(name)
        parser.Parse(data, True)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._elements += 1
        if self._depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if self._elements > MAX_ELEMENTS:
            raise InputError(TOO_MANY)
        for value in attributes.values():
            self._text(value)

    def _end(self, name: str) -> None:
        self._depth -= 1

    def _text(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_TEXT_BYTES:
            raise InputError(
                f"its entities expand to more than the limit of {MAX_TEXT_BYTES >> 20} MiB; "
                "export it as plain SVG"
            )

    def _entity(self, *declaration: object) -> None:
        self._entities += 1
        if self._entities > MAX_ENTITIES:
            raise InputError(
                f"it declares more than the limit of {MAX_ENTITIES} entities; "
                "export it as plain SVG"
            )
