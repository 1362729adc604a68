"""The CSS cascade: which values an SVG's style sheets and style attributes give each element."""

import functools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2
from tinycss2.ast import Node

from artifact_design.signs.svg.document import MARKERS, Document, tag_of

_PLACEHOLDERS = {"", "null", "undefined"}  # Web editors write these, and browsers pass them over.
_UNDRAWN_RULES = {"charset", "font-face", "keyframes", "namespace", "page"}
_ALWAYS = re.compile(r"|(only )?(all|screen)")
_NEVER = re.compile(r"print|\(\s*prefers-color-scheme\s*:\s*dark\s*\)")
_SHORTHANDS = {"marker": MARKERS, "background": ("background-color",)}

Declared = dict[str, tuple[str, ...]]
"""By property: its value, and then the earlier ones in the same block, which are fallbacks."""

_Block = tuple[Declared, Declared]  # The ordinary declarations, and the important ones.


class Styles:
    """The declarations that apply to each element, apart from its presentation attributes.

    Attributes:
        unread: The pieces of CSS that could change the drawing, but are not understood.
    """

    def __init__(self, document: Document) -> None:
        self.unread: list[str] = []
        self._matched: dict[Element, list[_Block]] = {}
        matcher = cssselect2.Matcher()
        sheets = [element for element in document.root.iter() if tag_of(element) == "style"]
        for sheet in sheets:
            if self._applies(sheet.get("media", "")):
                self._add_rules(matcher, "".join(sheet.itertext()))
        if sheets:
            for wrapper in cssselect2.ElementWrapper.from_xml_root(document.root).iter_subtree():
                self._matched[wrapper.etree_element] = [
                    block for _, _, pseudo, block in matcher.match(wrapper) if pseudo is None
                ]

    def declared(self, element: Element) -> Declared:
        blocks = [*self._matched.get(element, []), _inline_block(element.get("style", ""))]
        winners: Declared = {}
        for ordinary, _ in blocks:
            winners |= ordinary
        for _, important in blocks:
            winners |= important
        return winners

    def _applies(self, media: str) -> bool:
        media = media.strip().lower()
        if not _ALWAYS.fullmatch(media) and not _NEVER.fullmatch(media):
            self.unread.append(f"@media {media}")
        return bool(_ALWAYS.fullmatch(media))

    def _add_rules(self, matcher: cssselect2.Matcher, sheet: str | Sequence[Node]) -> None:
        for rule in tinycss2.parse_stylesheet(sheet, skip_comments=True, skip_whitespace=True):
            if rule.type == "qualified-rule":
                self._add_rule(matcher, rule)
            elif rule.type == "error":
                self.unread.append(rule.message)
            elif rule.lower_at_keyword == "media":
                if self._applies(tinycss2.serialize(rule.prelude)):
                    self._add_rules(matcher, rule.content or [])
            elif rule.lower_at_keyword not in _UNDRAWN_RULES:
                self.unread.append(f"@{rule.at_keyword}")

    def _add_rule(self, matcher: cssselect2.Matcher, rule: Node) -> None:
        contents = tinycss2.parse_blocks_contents(rule.content)
        selector_text = tinycss2.serialize(rule.prelude).strip()
        if any(node.type in ("at-rule", "qualified-rule") for node in contents):
            self.unread.append(f"rules nested in {selector_text}")
        try:
            selectors = cssselect2.compile_selector_list(rule.prelude)
        except cssselect2.SelectorError:
            self.unread.append(selector_text)
            return
        block = _block(contents)
        for selector in selectors:
            matcher.add_selector(selector, block)


def attributes_of(element: Element) -> Declared:
    """An element's attributes, in the form of declarations."""
    values = {name: value.strip() for name, value in element.items()}
    return {name: (value,) for name, value in values.items() if value not in _PLACEHOLDERS}


@functools.lru_cache(1024)
def _inline_block(style: str) -> _Block:
    return _block(tinycss2.parse_blocks_contents(style))


def _block(contents: Sequence[Node]) -> _Block:
    ordinary: Declared = {}
    important: Declared = {}
    for name, value, is_important in _declarations(contents):
        declared = important if is_important else ordinary
        declared[name] = (value, *declared.get(name, ()))
    return ordinary, important


def _declarations(contents: Sequence[Node]) -> Iterator[tuple[str, str, bool]]:
    for node in contents:
        if node.type != "declaration":
            continue
        value = tinycss2.serialize(t for t in node.value if t.type != "comment").strip()
        name = node.name if node.name.startswith("--") else node.lower_name.removeprefix("-webkit-")
        if value not in _PLACEHOLDERS:
            for longhand in _SHORTHANDS.get(name, (name,)):
                yield longhand, value, node.important
