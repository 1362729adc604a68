"""Loading scenes from wherever they come, and keeping them beside a model."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from artifact_design.signs.file_names import SCENES_FILE, STANDARD_FILE
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.photographed_scenes import (
    photographed_ingredients,
    photographed_scenes,
)
from artifact_design.synthesis.scenes import HELD_OUT, SEED, STYLES, Scenes, built_in_scenes
from patch3d.core.errors import InputError
from patch3d.data.files import file_digest, write_bytes

_REMEDY = "restore that file from a copy, or train again in a new workdir"


def load_scenes(source: str | Path, standard: Standard) -> Scenes:
    """Loads the scenes into which a standard's signs are set.

    Args:
        source: `paper` or `street` for generated scenes, the folder of a trained model for the
            scenes that it was trained in, or a CSV of signs in photographs. The CSV has the
            columns `file` and `blank`, and either a box `x1,y1,x2,y2` or the corners `x1,y1` to
            `x4,y4`, in pixels of the upright photo. Each photographed sign is painted over with
            the standard's, in that sign's light.
        standard: Each of its distinct blanks gets scenes of its own.

    Returns:
        Scenes of 48 x 48 pixels. The last two of each blank are held out for testing.
    """
    origin = _origin(source)
    if isinstance(origin, str):
        return built_in_scenes(origin, len(standard.distinct_blanks))
    if origin.name == SCENES_FILE:
        return _saved_scenes(origin, standard)
    return photographed_scenes(origin, standard)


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
        ingredients: list[Any] = [origin, SEED, len(standard.distinct_blanks)]
    elif origin.name == SCENES_FILE:
        return file_digest(origin)
    else:
        ingredients = photographed_ingredients(origin, standard)
    return hashlib.sha256(json.dumps(ingredients).encode()).hexdigest()


def save_scenes(folder: Path, scenes: Scenes) -> None:
    """Writes scenes beside a saved standard, where `load_scenes(folder, ...)` finds them."""
    arrays = {
        field.name: np.ascontiguousarray(getattr(scenes, field.name))
        for field in dataclasses.fields(scenes)
    }
    write_bytes(folder / SCENES_FILE, safetensors.numpy.save(arrays))


def _origin(source: str | Path) -> str | Path:
    """The name of a built-in style, or else the file that holds or lists the scenes."""
    if source in STYLES:
        return source
    path = Path(source).expanduser()
    if (path / SCENES_FILE).is_file():
        return path / SCENES_FILE
    if (path / STANDARD_FILE).is_file():
        if any((folder / "run.json").is_file() for folder in path.resolve().parents):
            raise InputError(f"{path / SCENES_FILE} is missing; {_REMEDY}")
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
