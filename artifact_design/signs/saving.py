"""Writing a standard as a TOML file beside its drawings, with a table and artwork for people."""

import re
from pathlib import Path
from typing import Any

import tomli_w

from artifact_design.signs.drawings import Drawing, Layer, arrange
from artifact_design.signs.file_names import ARTWORK, COLOR_TABLE, FORMAT_VERSION, STANDARD_FILE
from artifact_design.signs.standard import Region, Sign, Standard
from patch3d.data.csv_tables import write_csv
from patch3d.data.files import write_bytes, write_text
from patch3d.data.images import to_bytes

_COLOR_COLUMNS = ("class", "name", "region", "color", "red", "green", "blue", "artwork")
_LONGEST_NAME = 60  # Characters of a sign's name that go into the name of its artwork.


def save_standard(folder: str | Path, standard: Standard) -> Path:
    """Writes a standard so that `load_standard` reads it back unchanged.

    Beside `standard.toml` and its drawings, it writes two things for people: `colors.csv`, with
    each region's 8-bit colour, and each whole sign as an SVG under `artwork/`.

    Args:
        folder: Where to write. It is made if need be, and a standard in it is replaced.
        standard: The signs.

    Returns:
        The path of `standard.toml`.
    """
    folder = Path(folder).expanduser()
    (folder / ARTWORK).mkdir(parents=True, exist_ok=True)
    sign_tables = []
    color_rows = []
    for label, sign in enumerate(standard.signs):
        sign_tables.append(_write_drawings(folder, sign))
        artwork = _write_artwork(folder, label, sign)
        for region in sign.regions:
            channels = to_bytes(region.color) if region.color else ["", "", ""]
            row = [label, sign.name, region.name, color_name(region), *channels, artwork]
            color_rows.append(row)
    write_csv(folder / COLOR_TABLE, _COLOR_COLUMNS, color_rows)
    document = {"format_version": FORMAT_VERSION, "name": standard.name, "signs": sign_tables}
    write_text(folder / STANDARD_FILE, tomli_w.dumps(document))
    return folder / STANDARD_FILE


def color_name(region: Region) -> str:
    """A region's colour as in `#0044cc`, or `as drawn` if it keeps its drawing's colours."""
    return "#" + to_bytes(region.color).tobytes().hex() if region.color else "as drawn"


def _write_drawings(folder: Path, sign: Sign) -> dict[str, Any]:
    """Writes a sign's drawings, and returns the TOML table that names them."""
    regions = [
        _table(name=region.name, drawing=_write_drawing(folder, region.drawing), color=region.color)
        for region in sign.regions
    ]
    return _table(
        name=sign.name,
        blank=_write_drawing(folder, sign.blank),
        gtsrb_class=sign.gtsrb_class,
        free=[region.name for region in sign.regions if region.free],
        regions=regions,
    )


def _write_drawing(folder: Path, drawing: Drawing) -> str:
    """Writes under the drawing's own name, or a longer one if another drawing has that."""
    target = folder / drawing.name
    while target.exists() and target.read_bytes() != drawing.data:
        target = target.with_stem(target.stem + "_")
    write_bytes(target, drawing.data)
    return target.name


def _write_artwork(folder: Path, label: int, sign: Sign) -> str:
    """Writes the whole sign as one SVG, and returns its path from the folder."""
    safe_name = re.sub(r"[^A-Za-z0-9]+", "_", sign.name)[:_LONGEST_NAME]
    path = f"{ARTWORK}/{label}_{safe_name}.svg"
    regions = [Layer(region.drawing, color=region.color) for region in sign.regions]
    write_bytes(folder / path, arrange(path, [Layer(sign.blank), *regions]).data)
    return path


def _table(**values: Any) -> dict[str, Any]:
    """TOML has no null, so a key whose value is None is left out."""
    return {key: value for key, value in values.items() if value is not None}
