"""Text as a drawing, in a font that comes with Matplotlib or in a font file."""

from pathlib import Path

import numpy as np
import scipy  # Its slow submodules load on first use.
from jaxtyping import Float

from artifact_design.signs.drawings import Drawing, Layer, arrange, from_path
from artifact_design.signs.sign_page import convex_hull, depth_within
from patch3d.core.errors import InputError
from patch3d.core.names import hint
from patch3d.data.files import check_size

FONT_SUFFIXES = (".ttf", ".otf")
_HEIGHT = 0.6  # Of a capital, as a share of the canvas's side.
_WIDTH = 0.66  # The most for the whole text, as a share of the canvas's side.
_MARGIN = 4  # Pixels between a shrunken text and the border.
_SAME_GROUND = 0.25  # Colours whose channels differ by less belong to one ground.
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
        points = points.reshape(-1, 2)
        return points[codes != Outline.CLOSEPOLY], codes[codes != Outline.CLOSEPOLY]

    points, codes = outline(text)
    capital_points, _ = outline("H")
    capital = capital_points[:, 1].max()
    if not len(points):
        raise InputError(f"the font {font.name} draws nothing for {text!r}; give another text")
    left, right = points[:, 0].min(), points[:, 0].max()
    scale = _HEIGHT / capital
    points = points - [(left + right) / 2, capital / 2]
    points = 0.5 + points * [min(scale, _WIDTH / (right - left)), -scale]
    path = " ".join(
        f"{_COMMANDS[code] if code != before or code == Outline.MOVETO else ''}{x:.4f},{y:.4f}"
        for before, code, (x, y) in zip([0, *codes], codes, points, strict=False)
    )
    return from_path(f"{font.stem}_{text.encode().hex()[:40]}.svg", path, 1)


def within_border(text: Drawing, bare_sign: Float[np.ndarray, "r r 4"]) -> Drawing:
    """The text, shrunk and moved up or down if it would cross the border or edge of the sign."""
    clearance = _clearance(bare_sign)
    ink = np.argwhere(text.pixels[..., 3] > 0.5)
    if clearance[tuple(ink.T)].all():
        return text
    size = len(clearance)
    shifts = np.array(sorted(range(-size // 4, size // 4), key=abs))
    for scale in 0.97 ** np.arange(1, 50):
        rows, cols = (size / 2 + scale * (ink + 0.5 - size / 2)).astype(int).T
        least = clearance[(rows + shifts[:, None]).clip(0, size - 1), cols].min(1)
        if least.max() >= _MARGIN:
            corner = (1 - scale) / 2
            shift = shifts[np.argmax(least >= _MARGIN)] / size
            return arrange(text.name, [Layer(text, corner, corner + shift, scale)])
    raise InputError("a text does not fit on its blank; give a blank with a plain middle")


def _clearance(sign: Float[np.ndarray, "r r 4"]) -> Float[np.ndarray, "r r"]:
    """Each pixel's distance from the outside of the ground, which is the colour of the middle."""
    outline = sign[..., 3] >= sign[..., 3].max() / 2
    depth = depth_within(outline)
    middle = depth > depth.max() / 2
    tones, counts = np.unique(sign[middle].round(1), axis=0, return_counts=True)
    is_ground = np.abs(sign - tones[counts.argmax()]).max(-1) < _SAME_GROUND
    pieces, _ = scipy.ndimage.label(is_ground)
    field = convex_hull(np.isin(pieces, pieces[middle & is_ground])) & outline
    # A sign in two halves has no one ground, so only its outline limits the text.
    return depth_within(field) if field[middle].mean() > 0.9 else depth
