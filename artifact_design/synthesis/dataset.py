"""The design paper's data set, from a standard and a source of scenes."""

from pathlib import Path
from typing import NamedTuple

from jaxtyping import PRNGKeyArray

from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.splits import Split, render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.errors import InputError


class Dataset(NamedTuple):
    """Synthetic images of a standard. Only the test images lie in the held-out scenes."""

    train: Split
    validation: Split
    test: Split


def instantiate(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | Path | None = None,
    most: int | None = None,
) -> Dataset:
    """Makes the labelled images of a standard (design paper, Definition 2).

    Seven classes in the `paper` scenes give the paper's 15,225 training, 525 validation and
    6,300 test images, of 48 x 48 pixels.

    Args:
        key: Determines the augmentations. One key gives the same ones under every standard.
        standard: The signs.
        scenes: The scenes, or a source for `load_scenes`. Left out, the `paper` ones.
        most: Limits each split to its first images, which are evenly spread over classes,
            scenes and augmentations.

    Returns:
        The three splits, each with RGB `images` in [0, 1], their `labels` and their `scenes`.
    """
    if most is not None and most < 1:
        raise InputError(f"most is {most}; give at least 1, or None for every image")
    synthesizer = Synthesizer.create(standard, as_scenes(scenes, standard))
    return Dataset._make(render_split(key, synthesizer, name, most) for name in Dataset._fields)
