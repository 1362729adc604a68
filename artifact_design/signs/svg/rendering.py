"""Turning an SVG into a PNG with resvg, within the limits."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import resvg_py

from artifact_design.signs.svg.document import (
    Document,
    embedded_bytes,
    href_of,
    is_embedded_svg,
    tag_of,
)
from artifact_design.signs.svg.limits import check_extent, check_self_contained
from patch3d.core.errors import InputError

MAX_SECONDS = 60
_CHILD = (
    "import json, sys, resvg_py; "
    "sys.stdout.buffer.write(resvg_py.svg_to_bytes(**json.load(sys.stdin)))"
)


def render(data: bytes, side: int) -> bytes:
    """A PNG whose longer side is `side` pixels. It depends on no font and no other file."""
    document = Document(data)
    check_extent(document)
    check_self_contained(document)
    arguments: dict = {
        "svg_string": ElementTree.tostring(document.root, encoding="unicode"),
        "width": side,
        "height": side,
        "dpi": 96,
        "skip_system_fonts": True,
    }
    if _has_unbounded_cost(document):
        return _render_in_child(arguments)
    try:
        return resvg_py.svg_to_bytes(**arguments)
    except ValueError as error:
        raise InputError(f"it cannot be rendered ({error}); export it as plain SVG") from None


def _has_unbounded_cost(document: Document) -> bool:
    """One number in a pattern or a filter can make the renderer run out of memory or time."""
    for element in document.root.iter():
        if tag_of(element) in ("filter", "pattern"):
            return True
        address = href_of(element)
        if is_embedded_svg(address) and _has_unbounded_cost(Document(embedded_bytes(address))):
            return True
    return False


def _render_in_child(arguments: dict) -> bytes:
    """The renderer aborts its process when memory runs out, and cannot be interrupted."""
    try:
        return subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=json.dumps(arguments).encode(),
            capture_output=True,
            check=True,
            timeout=MAX_SECONDS,
        ).stdout
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
        raise InputError(
            f"its patterns or filters cannot be rendered within the memory and {MAX_SECONDS} s; "
            "expand them into paths"
        ) from None
