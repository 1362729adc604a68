"""Drawing text of any script in figures, whichever fonts the machine has.

Words that no installed font can draw become stand-ins such as `[1]`. The PNG carries a key to
them, which the report prints under the figure, where the reader's browser has the fonts.
"""

import functools
import io
import itertools
import json
import unicodedata
from pathlib import Path
from typing import NamedTuple

from PIL import Image

_KEY_CHUNK = "Stand-ins"
_DEFAULT_FAMILY = "DejaVu Sans"  # Matplotlib ships it.
# Right-to-left scripts, and those of South and South-East Asia, reorder and join their letters.
# Matplotlib before 3.11 does neither, so it would draw the right letters as a wrong word.
_SHAPED_SCRIPTS = range(0x0590, 0x10A0), range(0x1780, 0x18B0), range(0xFB1D, 0xFE00)


class Font(NamedTuple):
    family: str
    file: str
    code_points: frozenset[int]


class Typesetter:
    """Prepares the text of one figure, and remembers the fonts and stand-ins that it needs."""

    def __init__(self) -> None:
        self.families = [_DEFAULT_FAMILY]
        self._stand_ins: dict[str, str] = {}

    def drawable(self, text: str) -> str:
        """`text`, with a stand-in for each run of words that cannot be drawn."""
        lines = unicodedata.normalize("NFC", text).splitlines()
        return "\n".join(map(self._drawable_line, lines))

    def _drawable_line(self, line: str) -> str:
        phrases = []
        for has_fonts, words in itertools.groupby(line.split(" "), _has_fonts):
            phrase = " ".join(words)
            if has_fonts:
                needed = [font.family for font, _ in font_runs(phrase)]
                self.families = list(dict.fromkeys(self.families + needed))
            else:
                phrase = self._stand_ins.setdefault(phrase, f"[{len(self._stand_ins) + 1}]")
            phrases.append(phrase)
        return " ".join(phrases)

    def metadata(self) -> dict[str, str]:
        """The PNG text from which `read_key` gets the stand-ins."""
        # The bytes of a file's name need not be valid UTF-8, and a page's must be.
        key = {
            stand_in: phrase.encode(errors="replace").decode()
            for phrase, stand_in in self._stand_ins.items()
        }
        return {_KEY_CHUNK: json.dumps(key)} if key else {}


def read_key(png: bytes) -> dict[str, str]:
    """The words that each stand-in of a figure replaces."""
    with Image.open(io.BytesIO(png)) as figure:
        return json.loads(figure.info.get(_KEY_CHUNK, "{}"))


def font_runs(text: str) -> list[tuple[Font, str]]:
    """Splits a line from `Typesetter.drawable` wherever its font changes."""
    return [(font, "".join(run)) for font, run in itertools.groupby(text, _font_with) if font]


def _has_fonts(word: str) -> bool:
    return all(map(_font_with, word))


@functools.cache
def _font_with(character: str) -> Font | None:
    if any(ord(character) in script for script in _SHAPED_SCRIPTS):
        return None
    fonts = filter(None, map(_load, _families()))
    return next((font for font in fonts if ord(character) in font.code_points), None)


@functools.cache
def _load(family: str) -> Font | None:
    """None if the font has been removed or damaged since Matplotlib listed it."""
    from matplotlib import font_manager  # Slow to import.

    wanted = font_manager.FontProperties(family=[family])
    try:
        file = font_manager.findfont(wanted, fallback_to_default=False)
        return Font(family, str(file), frozenset(font_manager.get_font(file).get_charmap()))
    except (OSError, RuntimeError, ValueError):
        return None


@functools.cache
def _families() -> list[str]:
    """The default family, then the installed ones with a regular face, sans-serif first."""
    import matplotlib
    from matplotlib import font_manager

    # Matplotlib's other fonts hold mathematical symbols, or a box for every character.
    shipped = matplotlib.get_data_path()
    installed = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal"
        and font.weight in (400, "normal")
        and not Path(font.fname).is_relative_to(shipped)
        and "lastresort" not in font.name.replace(" ", "").lower()
    }
    return [_DEFAULT_FAMILY, *sorted(installed, key=lambda name: ("Sans" not in name, name))]
