"""Text as a drawing, in a font that comes with Matplotlib or in a font file."""

from pathlib import Path

import numpy as np

from artifact_design.drawings import Drawing, from_path
from patch3d.core.errors import InputError
from patch3d.core.files import check_size
from patch3d.core.settings import hint

FONT_SUFFIXES = (".ttf", ".otf")
_HEIGHT, _WIDTH = 0.6, 0.66  # Of a capital, and the most for the whole text, on a canvas of side 1.
_COMMANDS = {1: "M", 2: "L", 3: "Q", 4: "C"}  # Matplotlib's codes of a path's vertices.


def built_in_font(name: str) -> Path:
    import matplotlib  # Slow to import.

    fonts = {f.stem: f for f in sorted(Path(matplotlib.get_data_path(), "fonts/ttf").glob("*.ttf"))}
    if name not in fonts:
        raise InputError(
            f"there is no font {name!r}; give a TTF or OTF file, or {hint(name, fonts)}"
        )
    return fonts[name]


def lettering(text: str, font: Path) -> Drawing:
    """The text's outlines in black, in the middle of the canvas, and narrowed if need be."""
    from matplotlib import font_manager, textpath
    from matplotlib.path import Path as Outline

    check_size(font)
    try:
        missing = [c for c in text + "H" if not font_manager.get_font(font).get_char_index(ord(c))]
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read the font {font}: {error}") from None
    if missing or not text.strip():
        raise InputError(f"the font {font.name} cannot write {text!r} in capitals' height")

    def outline(letters: str) -> tuple[np.ndarray, np.ndarray]:
        face = font_manager.FontProperties(fname=font)
        points, codes = map(np.array, textpath.text_to_path.get_text_path(face, letters))
        return points[codes != Outline.CLOSEPOLY], codes[codes != Outline.CLOSEPOLY]

    (points, codes), capital = outline(text), outline("H")[0][:, 1].max()
    left, right, scale = points[:, 0].min(), points[:, 0].max(), _HEIGHT / capital
    points = points - [(left + right) / 2, capital / 2]
    points = 0.5 + points * [min(scale, _WIDTH / (right - left)), -scale]
    path = " ".join(
        f"{_COMMANDS[code] if code != before or code == Outline.MOVETO else ''}{x:.4f},{y:.4f}"
        for before, code, (x, y) in zip([0, *codes], codes, points, strict=False)
    )
    return from_path(f"{font.stem}_{text.encode().hex()[:40]}.svg", path, 1)
