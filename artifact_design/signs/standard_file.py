"""Finding and loading a standard: a built-in one, a TOML file, or a folder of whole signs."""

import re
import tomllib
from pathlib import Path

from artifact_design.signs.file_names import (
    ARTWORK,
    BUILT_IN,
    COLOR_TABLE,
    RESTORE_OR_RETRAIN,
    SCENES_FILE,
    STANDARD_FILE,
)
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_tables import (
    check_sign_count,
    standard_from_document,
    standard_of_distinct,
)
from patch3d.core.errors import InputError
from patch3d.data.csv_tables import read_table
from patch3d.data.files import read_text


def load_standard(source: str | Path = "gtsrb7") -> Standard:
    """Loads the design of a set of signs.

    Args:
        source: The name of a built-in standard (`gtsrb7` or `plates`), a TOML file, or a folder.
            The folder holds `standard.toml`, as `save_standard` writes it, or else one SVG of
            each whole sign. A file or folder comes before a built-in standard of its name.

    Returns:
        The standard, which holds its drawings and so no longer needs their files.

    Raises:
        InputError: There is no such standard, or one of its files cannot be read faithfully.
    """
    path = Path(source).expanduser()
    file = path / STANDARD_FILE if path.is_dir() else path
    if not file.is_file():
        if _was_saved(file):
            raise InputError(f"{file} is missing from a saved standard; {RESTORE_OR_RETRAIN}")
        whole_signs = [entry for entry in path.glob("[!.]*") if entry.suffix.lower() == ".svg"]
        if whole_signs:
            return _from_whole_signs(path, whole_signs)
        file = _built_in_file(source, missing=file)
    try:
        return _read(file)
    except InputError as error:
        if not _was_saved(file):
            raise
        raise InputError(
            f"{error}. If this saved standard is damaged, {RESTORE_OR_RETRAIN}"
        ) from None


def _built_in_file(name: str | Path, missing: Path) -> Path:
    files = {file.parent.name: file for file in sorted(BUILT_IN.glob(f"*/{STANDARD_FILE}"))}
    if name not in files:
        raise InputError(
            f"there is no standard {str(missing)!r}; "
            f"give a TOML file, a folder of SVGs, or one of {', '.join(files)}"
        )
    return files[str(name)]


def _read(file: Path) -> Standard:
    text = read_text(file)
    try:
        document = tomllib.loads(text)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None
    try:
        standard = standard_from_document(document, file.resolve(), _saved_links(file.resolve()))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if _was_saved(file) and file.with_name(SCENES_FILE).is_file():
        _check_not_cut_short(file, standard)
    return standard


def _check_not_cut_short(file: Path, standard: Standard) -> None:
    """A trained model's standard that is cut at the end of a line is still valid TOML."""
    listed = list(read_table(file.with_name(COLOR_TABLE), "region"))
    regions = [region for sign in standard.signs for region in sign.regions]
    if not listed:
        return
    lost_color = regions[-1].color is None and listed[-1].get("color", "").startswith("#")
    if len(regions) < len(listed) or lost_color:
        raise InputError(
            f"{file} ends before all that {COLOR_TABLE} lists; delete that table if you meant it"
        )


def _was_saved(file: Path) -> bool:
    return file.name == STANDARD_FILE and file.with_name(COLOR_TABLE).is_file()


def _saved_links(file: Path) -> set[str]:
    """The links of the drawings that `save_standard` wrote here, which its artwork embeds.

    A model has learnt these as they were first rendered, so they are never rewritten.
    """
    if not _was_saved(file):
        return set()
    return {
        link.decode("latin-1")
        for artwork in file.parent.glob(f"{ARTWORK}/*.svg")
        for link in re.findall(rb'href="([^"]*)"', artwork.read_bytes())
    }


def _from_whole_signs(folder: Path, files: list[Path]) -> Standard:
    from artifact_design.signs.tracing import signs_from_files  # Slow to import.

    stems = {file.stem for file in files}
    for other in sorted(folder.glob("[!.]*")):
        if other.suffix.lower() == ".toml":
            raise InputError(f"{folder} holds {other.name}; give that file, or only whole signs")
        if other.suffix.lower() in (".png", ".jpg", ".svgz") and other.stem not in stems:
            raise InputError(f"{other} would be left out; give each whole sign as a plain SVG")
    check_sign_count(str(folder), files)
    return standard_of_distinct(folder.resolve().name, signs_from_files(files))
