"""Refusing what browsers draw and the renderer passes over, where it makes a difference."""

import re
from xml.etree.ElementTree import Element

from artifact_design.signs.svg import values
from artifact_design.signs.svg.document import SHAPES, tag_of
from artifact_design.signs.svg.styles import Declared, attributes_of
from patch3d.core.errors import InputError

GRADIENTS = {"linearGradient", "radialGradient"}
PLAIN_REMEDY = "export it as plain SVG, with outlines expanded"
_IDENTITY = re.compile(
    r"(matrix\(1,0,0,1,0,0\)|rotate\(0\)|scale\(1(,1)?\)|translate\(0(,0)?\)|,)*"
)


def unsupported(name: str, value: str) -> InputError:
    return InputError(f"its {name} is {value[:60]!r}, which is not supported; {PLAIN_REMEDY}")


def check_supported(
    element: Element, styled: Declared, inherited: dict[str, str], is_root: bool
) -> None:
    """Refuses an element that the renderer would draw otherwise than a browser.

    Args:
        element: An element that is drawn.
        styled: What CSS declares for it.
        inherited: Its `stroke` and `stroke-dasharray`, whether its own or an ancestor's.
        is_root: Whether it is the document's outermost element.
    """
    tag = tag_of(element)
    declared = attributes_of(element) | styled

    def value_of(name: str, default: str = "") -> str:
        return declared.get(name, (default,))[0].lower()

    # The properties that matter to this element, each with the one value that changes nothing.
    neutral = {}
    if tag in SHAPES and inherited.get("stroke", "none") != "none":
        neutral["vector-effect"] = "none"
        if inherited.get("stroke-dasharray", "none") != "none":
            neutral["pathLength"] = ""
    if "transform" in declared:
        neutral["transform-box"] = "view-box"
    if tag in {"pattern", *GRADIENTS} and "transform" in styled:
        neutral["transform"] = "none"
    if tag in GRADIENTS and value_of("color-interpolation") == "linearrgb":
        neutral["color-interpolation"] = "srgb"
    if is_root:
        neutral["background-image"] = "none"
        transform = re.sub(r"[\s,]+", ",", value_of("transform"))
        if not _IDENTITY.fullmatch(transform):  # Browsers turn the page about its middle.
            neutral["transform"] = "none"
    for name, value in (neutral | {"systemLanguage": ""}).items():
        if value_of(name, value) != value:
            raise unsupported(name, declared[name][0])

    for name, (value, *_) in styled.items():
        is_geometry = name in values.ATTRIBUTES and tag in {"image", "use", *SHAPES}
        if is_geometry or not re.fullmatch(values.UNSUPPORTED.get(name, "(?s).*"), value.lower()):
            raise unsupported(name, value)
