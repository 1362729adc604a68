"""The values of SVG's properties and attributes, in the spelling that the renderer knows.

Each reader returns that spelling, or None for a value that the renderer would misread.
"""

import re
from collections.abc import Callable

from tinycss2 import color4

from artifact_design.signs.svg.document import MARKERS, URL

Reader = Callable[[str], str | None]

_UNSIGNED = r"(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?\d++)?+"
_NUMBER = rf"[+-]?+{_UNSIGNED}"
_UNIT = r"(?:px|pt|pc|mm|cm|in|em|ex|%)?"
_GAP = r"[\s,]*+"
_ARGUMENT = f"(?:{_NUMBER}{_GAP})"
_FLAG = f"[01]{_GAP}"
_PATH_ARGUMENTS = {
    "HhVv": _ARGUMENT,
    "MmLlTt": _ARGUMENT + "{2}",
    "SsQq": _ARGUMENT + "{4}",
    "Cc": _ARGUMENT + "{6}",
    "Aa": _ARGUMENT + "{3}" + _FLAG + _FLAG + _ARGUMENT + "{2}",
}
_SEGMENT = "|".join(rf"[{letters}]\s*+(?:{each})++" for letters, each in _PATH_ARGUMENTS.items())
_PATH = re.compile(rf"none|(?=[Mm])(?:{_SEGMENT}|[Zz]\s*+)*+[A-Za-z]?")
_POINTS = re.compile(f"{_ARGUMENT}*+")
_TRANSFORM_ARGUMENTS = {
    "matrix": _ARGUMENT + "{6}",
    "translate|scale": _ARGUMENT + "{1,2}",
    "rotate": f"{_ARGUMENT}(?:{_ARGUMENT}{{2}})?",
    "skewX|skewY": _ARGUMENT,
}
_STEP = "|".join(rf"(?:{names})\s*\(\s*{each}\)" for names, each in _TRANSFORM_ARGUMENTS.items())
_TRANSFORM = re.compile(f"(?:(?:{_STEP}){_GAP})*+")
_FILTER_FUNCTION = (
    r"(?:blur|brightness|contrast|grayscale|hue-rotate|invert|opacity|saturate|sepia)"
    rf"\(\s*(?:{_NUMBER}(?:{_UNIT}|deg))?\s*\)"
)
# SVG 1.1 gives a colour in another space after its sRGB fallback.
_AFTER_FALLBACK = re.compile(r"(?<=\S)\s+(icc-[a-z-]+|device-[a-z]+|cielab|cielchab)\(.*\)$")
_BLEND_MODES = (
    "normal|multiply|screen|overlay|darken|lighten|color-dodge|color-burn|hard-light|soft-light|"
    "difference|exclusion|hue|saturation|color|luminosity"
)


def color(text: str) -> str | None:
    """Reads any colour that CSS defines within sRGB: by name, hex, rgb(), hsl() or hwb()."""
    parsed = color4.parse_color(_AFTER_FALLBACK.sub("", text))
    if parsed == "currentcolor":
        return "currentColor"
    if parsed is None or parsed.space not in ("srgb", "hsl", "hwb"):
        return None
    return "#" + bytes(round(255 * min(max(part, 0), 1)) for part in parsed.to("srgb")).hex()


def _paint(text: str) -> str | None:
    if text.lower() in ("none", "context-fill", "context-stroke"):
        return text.lower()
    return color(text)


def _transform(text: str) -> str | None:
    """CSS adds the units that the attribute implies."""
    plain = "" if text == "none" else re.sub(r"(?<=[\d.])(px|deg)", "", text)
    return plain if _TRANSFORM.fullmatch(plain) else None


def _lower_case(pattern: str) -> Reader:
    return lambda text: text.lower() if re.fullmatch(pattern, text.lower()) else None


def _exactly(pattern: str | re.Pattern[str]) -> Reader:
    return lambda text: text if re.fullmatch(pattern, text) else None


def _unchecked(text: str) -> str:
    return text


def split_reference(text: str) -> tuple[str | None, str]:
    """The address in a leading `url()`, if there is one, and the text that follows."""
    reference = URL.match(text)
    return (reference[2], text[reference.end() :].strip()) if reference else (None, text)


_length = _lower_case(_NUMBER + _UNIT)
_size = _lower_case(rf"\+?{_UNSIGNED}{_UNIT}")
_fraction = _lower_case(_NUMBER + "%?")
_none = _lower_case("none")
_rule = _lower_case("nonzero|evenodd")

PROPERTIES: dict[str, Reader] = {
    **dict.fromkeys(("fill", "stroke"), _paint),
    **dict.fromkeys(("color", "stop-color", "flood-color", "lighting-color"), color),
    **dict.fromkeys(("opacity", "fill-opacity", "stroke-opacity"), _fraction),
    **dict.fromkeys(("stop-opacity", "flood-opacity"), _fraction),
    **dict.fromkeys(("clip-path", "mask", *MARKERS), _none),
    **dict.fromkeys(("fill-rule", "clip-rule"), _rule),
    **dict.fromkeys(("font-size", "shape-rendering", "image-rendering"), _unchecked),
    "color-interpolation-filters": _exactly("auto|sRGB|linearRGB"),
    "display": _lower_case("(?!contents).*"),
    "filter": _lower_case(rf"none|(?:{_FILTER_FUNCTION}\s*)+"),
    "isolation": _lower_case("auto|isolate"),
    "mask-type": _lower_case("luminance|alpha"),
    "mix-blend-mode": _lower_case(_BLEND_MODES),
    "overflow": str.lower,
    "paint-order": _lower_case(r"normal|(?:(?:fill|stroke|markers)\s*)+"),
    "stroke-dasharray": _lower_case(rf"none|(?:{_UNSIGNED}{_UNIT}{_GAP})++"),
    "stroke-dashoffset": _length,
    "stroke-linecap": _lower_case("butt|round|square"),
    "stroke-linejoin": _lower_case("miter|miter-clip|round|bevel"),
    "stroke-miterlimit": _lower_case(_NUMBER),
    "stroke-width": _size,
    "transform": _transform,
    "transform-origin": _lower_case(rf"(?:(?:{_NUMBER}{_UNIT}|left|center|right|top|bottom)\s*)+"),
    "visibility": _lower_case("visible|hidden|collapse"),
}
"""What CSS or an attribute may set, and the renderer draws. References are read apart."""

ATTRIBUTES: dict[str, Reader] = {
    **dict.fromkeys(("x", "y", "x1", "y1", "x2", "y2", "cx", "cy", "fx", "fy"), _length),
    **dict.fromkeys(("width", "height", "r", "rx", "ry"), _size),
    **dict.fromkeys(("gradientTransform", "patternTransform"), _transform),
    **dict.fromkeys(("in", "in2"), _exactly("(?!(Background(Image|Alpha)|(Fill|Stroke)Paint)$).*")),
    "d": _exactly(_PATH),
    "offset": _fraction,
    "points": _exactly(_POINTS),
    "viewBox": _exactly(_ARGUMENT + "{4}"),
}
"""The other attributes that are checked."""

UNSUPPORTED: dict[str, str] = {
    **dict.fromkeys(("animation", "animation-name", "offset", "offset-path"), "none"),
    **dict.fromkeys(("rotate", "scale", "translate", "mask-image", "backdrop-filter"), "none"),
    "all": "",
    "outline": "none|0|0px",
    "clip": "auto",
    "zoom": "1",
}
"""CSS that browsers draw and the renderer does not, each with a pattern of its idle values."""
