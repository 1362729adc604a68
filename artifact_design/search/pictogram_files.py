"""Reading the alternative pictograms of each class: from built-in icons, fonts or a folder."""

import tomllib
from pathlib import Path

from artifact_design.search.pictogram_fitting import fit_onto
from artifact_design.search.pictograms import Pool
from artifact_design.signs.drawings import Drawing
from artifact_design.signs.file_names import BUILT_IN
from artifact_design.signs.lettering import FONT_SUFFIXES, built_in_font, lettering
from artifact_design.signs.standard import Standard
from patch3d.core.errors import InputError
from patch3d.core.names import find_class

MAX_ALTERNATIVES = 100  # For each class.
_ICONS = BUILT_IN / "gtsrb7/icons"
_ICON_GROWTH = 1.15  # An icon's longer side may exceed the original's by this factor.
_FONTS = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "STIXGeneralBol", "cmss10", "cmtt10")

_Files = dict[int, list[list[Path]]]
"""By class index, the files of each alternative. Its icons stand side by side."""


def load_pool(standard: Standard, source: str | Path = "icons") -> Pool:
    """Reads alternative pictograms, and scales each to fit where the original symbol lies.

    Args:
        standard: The signs for which the alternatives are meant.
        source: One of these:

            - `icons`, for five built-in alternatives for each class of `gtsrb7`.
            - `fonts`, or a folder of font files, to write each class's name in each font.
            - A folder that holds one folder for each class to search, named by the class's name
              or index, with up to 100 SVG or PNG drawings on a transparent background.

    Returns:
        Lists of drawings by class index, for `optimize_pictograms`.
    """
    folder = Path(source).expanduser()
    if source == "fonts":
        fonts = [built_in_font(name) for name in _FONTS]
    else:
        visible = sorted(folder.glob("[!.]*"))
        fonts = [file for file in visible if file.suffix.lower() in FONT_SUFFIXES]
    if 0 < len(fonts) <= MAX_ALTERNATIVES:
        return {
            label: [fit_onto(sign, [lettering(sign.name, font)], growth=1.0) for font in fonts]
            for label, sign in enumerate(standard.signs)
        }
    by_class = _built_in(standard) if source == "icons" else _in_folder(standard, folder)
    pool: Pool = {label: [] for label in sorted(by_class)}
    for label, drawings in pool.items():
        for files in by_class[label]:
            icons = [Drawing.read(file) for file in files]
            drawings.append(fit_onto(standard.signs[label], icons, growth=_ICON_GROWTH))
    return pool


def _built_in(standard: Standard) -> _Files:
    listed = tomllib.loads((_ICONS / "icons.toml").read_text("utf-8"))
    by_class = {
        label: [[_ICONS / f"{icon}.svg" for icon in entry.split("+")] for entry in listed[name]]
        for label, name in enumerate(standard.class_names)
        if name in listed
    }
    if not by_class:
        raise InputError(
            f"the built-in icons suit no class of {standard.name}; give a folder of them"
        )
    return by_class


def _in_folder(standard: Standard, folder: Path) -> _Files:
    by_class: _Files = {}
    for file in sorted(folder.glob("*/*")):
        hidden = file.name.startswith(".") or file.parent.name.startswith((".", "__MACOSX"))
        if hidden or file.suffix.lower() not in (".svg", ".png"):
            continue
        try:
            label = find_class(standard.class_names, file.parent.name)
        except ValueError as error:
            raise InputError(f"folder {file.parent} does not name a class: {error}") from None
        by_class.setdefault(label, []).append([file])
    if not by_class or max(map(len, by_class.values())) > MAX_ALTERNATIVES:
        raise InputError(
            f"{folder} must hold a folder for each class to search, named as the class, "
            f"with 1 to {MAX_ALTERNATIVES} SVG or PNG drawings; or else so many font files"
        )
    return by_class
