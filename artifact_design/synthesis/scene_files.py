"""Scenes from users' photographs of signs, and keeping scenes beside a model."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from PIL import Image

from artifact_design.signs.drawings import ink_box
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scenes import (
    CORNERS,
    HELD_OUT,
    IMAGE_SIZE,
    STYLES,
    Scenes,
    generate_scenes,
)
from patch3d.core.errors import InputError
from patch3d.core.names import plain_name
from patch3d.core.warp import from_unit_square
from patch3d.data.csv_tables import Row, read_table
from patch3d.data.files import file_digest, write_bytes
from patch3d.data.images import open_image

MAX_SCENES = 500  # Of each shape.
_FILL = 0.75  # The sign's share of the crop's side, as in GTSRB.
_COVER = 1.04  # The new sign is this much larger than the old, to hide its edge.
_SEED = 0  # The built-in scenes are part of the data set, so they are the same in every run.
_SAVED = "scenes.safetensors"
_REMEDY = "restore that file from a copy, or train again in a new workdir"


def load_scenes(source: str | Path, standard: Standard) -> Scenes:
    """The built-in `paper` or `street` scenes, a CSV of signs in photos, or a model's folder.

    Each photographed sign is painted over with the standard's, in that sign's light. The
    CSV has `file`, then a box `x1,y1,x2,y2` or corners `x1,y1` to `x4,y4`, and `blank`.
    """
    origin = _origin(source)
    if isinstance(origin, str):
        return generate_scenes(jax.random.key(_SEED), len(standard.distinct_blanks), style=origin)
    if origin.name == _SAVED:
        return _saved_scenes(origin, standard)
    scenes = [
        [_scene(origin.parent, row, blank.pixels) for row in rows]
        for blank, rows in zip(standard.distinct_blanks, _used_rows(origin, standard), strict=True)
    ]
    fields = [[[scene[field] for scene in row] for row in scenes] for field in range(5)]
    return Scenes(*(jnp.asarray(np.array(field, np.float32)) for field in fields))


def as_scenes(scenes: Scenes | str | Path | None, standard: Standard) -> Scenes:
    """What a public function's `scenes` argument stands for. None is the `paper` scenes."""
    return scenes if isinstance(scenes, Scenes) else load_scenes(scenes or "paper", standard)


def scenes_digest(source: str | Path, standard: Standard) -> str:
    """The SHA-256 of what `load_scenes` makes its scenes from.

    That is a built-in style with its seed and the number of blanks, or a saved file's bytes,
    or the corners and the photo's bytes of each row that is used. The digest is therefore
    the same on every processor, and wherever the files lie.
    """
    origin = _origin(source)
    if isinstance(origin, str):
        ingredients: list[Any] = [origin, _SEED, len(standard.distinct_blanks)]
    elif origin.name == _SAVED:
        return file_digest(origin)
    else:
        photo_digest = functools.cache(file_digest)
        ingredients = [
            [
                (photo_digest(_photo_file(origin.parent, row)), _corners(row).tolist())
                for row in rows
            ]
            for rows in _used_rows(origin, standard)
        ]
    return hashlib.sha256(json.dumps(ingredients).encode()).hexdigest()


def save_scenes(folder: Path, scenes: Scenes) -> None:
    arrays = {
        f.name: np.ascontiguousarray(getattr(scenes, f.name)) for f in dataclasses.fields(scenes)
    }
    write_bytes(folder / _SAVED, safetensors.numpy.save(arrays))


def _origin(source: str | Path) -> str | Path:
    """The name of a built-in style, or else the file that holds or lists the scenes."""
    if source in STYLES:
        return source
    path = Path(source).expanduser()
    if (path / _SAVED).is_file():
        return path / _SAVED
    if (path / "standard.toml").is_file():
        if any((folder / "run.json").is_file() for folder in path.resolve().parents):
            raise InputError(f"{path / _SAVED} is missing; {_REMEDY}")
        return "paper"
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}; give a CSV of scenes, paper or street")
    return path


def _saved_scenes(file: Path, standard: Standard) -> Scenes:
    def damaged(cause: object) -> InputError:
        return InputError(f"cannot use the scenes in {file}: {cause}; {_REMEDY}")

    try:
        arrays = safetensors.numpy.load_file(file)
    except (OSError, TypeError, safetensors.SafetensorError) as error:  # TypeError: bfloat16.
        raise damaged(error) from None
    backgrounds = arrays.get("backgrounds", np.empty(0))
    counts = backgrounds.shape[:2]
    expected_shapes = {
        "backgrounds": (*backgrounds.shape[:4], 3),
        "corners": (*counts, 4, 2),
        "lights": (*counts, 3),
        "blurs": counts,
        "glares": (*counts, 3),
    }
    if {name: array.shape for name, array in arrays.items()} != expected_shapes:
        raise damaged("it does not hold the arrays of scenes")
    if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays.values()):
        raise damaged("some of its values are not finite floats")
    if counts[0] < len(standard.distinct_blanks) or counts[1] <= HELD_OUT:
        raise damaged(
            f"it has {counts[1]} scenes for each of {counts[0]} blanks, where the standard needs "
            f"at least {HELD_OUT + 1} for each of {len(standard.distinct_blanks)}"
        )
    return Scenes(**jax.tree.map(jnp.asarray, arrays))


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
    count = 4 if row.get("x3") else 2
    points = np.array([[row.number(f"{axis}{i + 1}") for axis in "xy"] for i in range(count)])
    if count == 2:
        points = np.where(CORNERS < 0, points[0], points[1])
    (x, y), (next_x, next_y) = (
        np.roll(points, -k - 1, 0).T - np.roll(points, -k, 0).T for k in (0, 1)
    )
    if (x * next_y - y * next_x <= 0).any() or (count == 2 and x[0] < 0):
        raise InputError(
            f"{row.where}: give left, top, right and bottom, or corners clockwise from the top left"
        )
    return points


def _scene(folder: Path, row: Row, blank: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of `Scenes` for one photographed sign."""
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
    x, y = (in_view(solid, 0.85) * IMAGE_SIZE).astype(int).clip(0, IMAGE_SIZE - 1).T
    pixels = view[y, x][np.argsort(view[y, x].sum(1))]
    white, black = pixels[-len(pixels) // 8 :].mean(0), pixels[: len(pixels) // 20 + 1].mean(0)
    glare = np.full(3, 0.8 * black.min())
    blur = np.clip(0.7 * IMAGE_SIZE / sides.min(), 0.4, 2.5)
    return view, in_view((CORNERS + 1) / 2, _COVER), (white - glare).clip(0.02), blur, glare
