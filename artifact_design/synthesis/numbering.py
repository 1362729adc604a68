"""The images of the fixed data set: how many there are, and which split holds each.

A *view* is a scene or its mirror image. Each class appears in each view `VARIANTS` times for
each *leading* augmentation, which is the one that the image is sure to get.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Int

from artifact_design.synthesis.augment import AUGMENTATIONS
from artifact_design.synthesis.scenes import HELD_OUT
from patch3d.core.errors import InputError

VIEWS_PER_SCENE = 2
HELD_OUT_VIEWS = VIEWS_PER_SCENE * HELD_OUT
VARIANTS = 15  # For each leading augmentation, so 225 images for each class in each view.
_VALIDATION_SHARE = 30  # One image in this many, from the training scenes.


class Entries(NamedTuple):
    """Images of the data set, each with its number in the whole of it."""

    number: Int[ArrayLike, " n"]
    label: Int[ArrayLike, " n"]
    view: Int[ArrayLike, " n"]
    leading: Int[ArrayLike, " n"]

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Entries":
        return Entries._make(np.asarray(column)[rows] for column in self)


def epoch_size(classes: int, scenes: int) -> int:
    """The number of images in the training split, given the number of scenes of each shape."""
    training_views = VIEWS_PER_SCENE * (scenes - HELD_OUT)
    per_class = training_views * len(AUGMENTATIONS) * VARIANTS
    validated = math.ceil(per_class / _VALIDATION_SHARE)
    return classes * (per_class - validated)


def split_entries(name: str, classes: int, views: int, most: int | None = None) -> Entries:
    """The first `most` images of the `train`, `validation` or `test` split, or all of them.

    The class changes fastest from one image to the next, and then the view, so that the first
    images of a split are evenly spread.
    """
    grid = (VARIANTS, len(AUGMENTATIONS), views, classes)
    variant, turn, view, label = np.indices(grid, np.int32).reshape(len(grid), -1)
    # The offset lets even a few images meet every augmentation.
    leading = (turn + view * classes + label) % len(AUGMENTATIONS)
    held_out = view >= views - HELD_OUT_VIEWS
    # Counted in this order, the validation images of a class meet all views and augmentations.
    place_in_class = (view * len(AUGMENTATIONS) + leading) * VARIANTS + variant
    validated = ~held_out & (place_in_class % _VALIDATION_SHARE == 0)

    members = {"train": ~held_out & ~validated, "validation": validated, "test": held_out}
    if name not in members:
        raise InputError(f"the split is {name!r}; give one of {', '.join(members)}")
    number = np.flatnonzero(members[name])[:most]
    return Entries(
        number=number.astype(np.int32),
        label=label[number],
        view=view[number],
        leading=leading[number],
    )
