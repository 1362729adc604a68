"""Scenes from a table of signs in users' photographs."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from artifact_design.signs.drawings import ink_box
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scenes import CORNERS, HELD_OUT, IMAGE_SIZE, Scenes
from patch3d.core.errors import InputError
from patch3d.core.names import plain_name
from patch3d.core.warp import from_unit_square
from patch3d.data.csv_tables import Row, read_table
from patch3d.data.files import file_digest
from patch3d.data.images import open_image

MAX_SCENES = 500  # Of each shape.
_FILL = 0.75  # The sign's share of the crop's side, as in GTSRB.
_COVER = 1.04  # The new sign is this much larger than the old, to hide its edge.
_INNER = 0.85  # The old sign's light is measured within this share of it, clear of its edge.


class _Scene(NamedTuple):
    """The fields of `Scenes` for one photographed sign."""

    backgrounds: np.ndarray
    corners: np.ndarray
    lights: np.ndarray
    blurs: np.ndarray
    glares: np.ndarray


def photographed_scenes(table: Path, standard: Standard) -> Scenes:
    """The scenes that a CSV lists, for each of the standard's blanks."""

    def stacked(scenes: list[_Scene]) -> _Scene:
        return jax.tree.map(lambda *values: np.array(values, np.float32), *scenes)

    by_blank = [
        stacked([_scene(table.parent, row, blank.pixels) for row in rows])
        for blank, rows in zip(standard.distinct_blanks, _used_rows(table, standard), strict=True)
    ]
    return Scenes(**jax.tree.map(jnp.asarray, stacked(by_blank)._asdict()))


def photographed_ingredients(table: Path, standard: Standard) -> list[Any]:
    """For each blank, the photo's SHA-256 and the sign's corners in each row that is used."""
    photo_digest = functools.cache(file_digest)
    return [
        [(photo_digest(_photo_file(table.parent, row)), _corners(row).tolist()) for row in rows]
        for rows in _used_rows(table, standard)
    ]


def _used_rows(table: Path, standard: Standard) -> list[list[Row]]:
    """As many rows for each blank as the one with the fewest has, the held-out ones last."""
    groups = _by_blank(list(read_table(table, "file")), standard)
    for blank, rows in zip(standard.distinct_blanks, groups, strict=True):
        if not HELD_OUT < len(rows) <= MAX_SCENES:
            raise InputError(
                f"{table} has {len(rows)} usable scenes for the blank {Path(blank.name).stem!r}; "
                f"give from {HELD_OUT + 1} to {MAX_SCENES}, the last two from photos of their own"
            )
    count = min(map(len, groups))
    return [rows[: count - HELD_OUT] + rows[-HELD_OUT:] for rows in groups]


def _photo_file(folder: Path, row: Row) -> Path:
    file = folder / row.path("file")
    if not file.is_file():
        raise InputError(f"{row.where}: there is no photo {file}; give its path from {folder}")
    return file


def _by_blank(rows: list[Row], standard: Standard) -> list[list[Row]]:
    """Each blank's rows, less the training ones from a photo that is also held out."""
    blanks = [plain_name(Path(blank.name).stem) for blank in standard.distinct_blanks]
    of_class = {
        sign.gtsrb_class: shape for sign, shape in zip(standard.signs, standard.shapes, strict=True)
    }
    # GTSDB names no blank. A category takes the blank of its classes in the standard.
    of_category = {
        row["category"]: of_class[row.integer("classid")]
        for row in rows
        if row.get("category") and row.get("classid") and row.integer("classid") in of_class
    }
    groups: list[list[Row]] = [[] for _ in blanks]
    for row in rows:
        if row.get("blank") or (len(blanks) > 1 and not row.get("category")):
            if (name := plain_name(Path(row.text("blank")).stem)) not in blanks:
                raise InputError(f"{row.where}: blank is {name!r}; give one of {', '.join(blanks)}")
            groups[blanks.index(name)].append(row)
        elif not row.get("category") or row["category"] in of_category:
            groups[of_category.get(row.get("category", ""), 0)].append(row)
    held_out = {row.text("scene", "file") for rows in groups for row in rows[-HELD_OUT:]}
    return [
        [row for row in rows[:-HELD_OUT] if row.text("scene", "file") not in held_out]
        + rows[-HELD_OUT:]
        for rows in groups
    ]


def _corners(row: Row) -> np.ndarray:
    """The (x, y) of a row's four corners in pixels, clockwise from the top left."""
    count = 4 if row.get("x3") else 2
    points = np.array([[row.number(f"{axis}{i + 1}") for axis in "xy"] for i in range(count)])
    if count == 2:
        points = np.where(CORNERS < 0, points[0], points[1])
    edges = np.roll(points, -1, 0) - points
    right, down = edges.T
    next_right, next_down = np.roll(edges, -1, 0).T
    turns_clockwise = right * next_down - down * next_right > 0
    if not turns_clockwise.all() or (count == 2 and right[0] < 0):
        raise InputError(
            f"{row.where}: give left, top, right and bottom, or corners clockwise from the top left"
        )
    return points


def _scene(folder: Path, row: Row, blank: np.ndarray) -> _Scene:
    """Crops the photo around a row's sign, and measures that sign's light and focus."""
    points = _corners(row)
    photo = open_image(_photo_file(folder, row)).convert("RGB")
    low, high = points.min(0), points.max(0)
    if (high - low).min() < 8 or (low < -1).any() or (high > np.add(photo.size, 1)).any():
        raise InputError(
            f"{row.where}: the sign must be at least 8 pixels wide, and lie inside the upright "
            f"photo of {photo.width} x {photo.height} pixels"
        )
    sides = np.minimum((high - low).max() / _FILL, photo.size)
    origin = np.clip((low + high - sides) / 2, 0, photo.size - sides)
    box = (*origin, *np.minimum(origin + sides, photo.size))
    view = np.asarray(photo.resize((IMAGE_SIZE,) * 2, Image.Resampling.BILINEAR, box)) / 255

    # The points bound the blank's ink; its canvas reaches a little further.
    left, top, right, bottom = ink_box(blank[..., 3])
    matrix = np.asarray(from_unit_square(jnp.asarray((points - origin) / sides)))

    def in_view(canvas: np.ndarray, scale: float) -> np.ndarray:
        unit = 0.5 + scale * ((canvas - [left, top]) / [right - left, bottom - top] - 0.5)
        mapped = np.c_[unit, np.ones(len(unit))] @ matrix.T
        return mapped[:, :2] / mapped[:, 2:]

    # The old sign's brightest and darkest parts show the light and the glare.
    solid = (np.argwhere(blank[::4, ::4, 3] > 0.5)[:, ::-1] * 4 + 0.5) / len(blank)
    x, y = (in_view(solid, _INNER) * IMAGE_SIZE).astype(int).clip(0, IMAGE_SIZE - 1).T
    pixels = view[y, x][np.argsort(view[y, x].sum(1))]
    white = pixels[-len(pixels) // 8 :].mean(0)
    black = pixels[: len(pixels) // 20 + 1].mean(0)
    glare = np.full(3, 0.8 * black.min())
    blur = np.clip(0.7 * IMAGE_SIZE / sides.min(), 0.4, 2.5)
    return _Scene(
        backgrounds=view,
        corners=in_view((CORNERS + 1) / 2, _COVER),
        lights=(white - glare).clip(0.02),
        blurs=blur,
        glares=glare,
    )
