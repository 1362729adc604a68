"""Sets of photographs: in memory, or decoded from their files a few at a time."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8

from patch3d.core.checks import as_float, check_images
from patch3d.data.images import read_photos
from patch3d.data.labels import Unlabelled
from patch3d.data.listing import list_photos
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing

_KEPT_BYTES = 2**28  # A set that decodes to more is streamed.
_CHECKED_TOGETHER = 64


@dataclasses.dataclass(frozen=True, eq=False)
class PhotoStream:
    """Stands in for an array of photos, and decodes those that are indexed."""

    files: Sequence[Path]
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.files)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.preprocessing.size, self.preprocessing.channels

    def __getitem__(self, rows: Any) -> UInt8[np.ndarray, "*n h w channels"]:
        chosen = np.arange(len(self))[rows]
        distinct, order = np.unique(chosen, return_inverse=True)
        pixels = read_photos([self.files[row] for row in distinct], self.preprocessing)
        return pixels[order.reshape(np.shape(chosen))]


@dataclasses.dataclass(frozen=True, eq=False)
class Photos:
    """Preprocessed photographs. `labels` is None unless their folders or table name classes."""

    pixels: Any
    labels: Int[np.ndarray, " n"] | None
    files: tuple[Path, ...]

    @functools.cached_property
    def images(self) -> Float[np.ndarray, "n h w channels"]:
        """`pixels`, which are bytes, as floats in [0, 1]."""
        return as_float(self.pixels[:])


def load_images(
    source: str | Path | None, classifier: Classifier, stream: bool = False, labelled: bool = True
) -> Photos:
    """Loads the photos under a folder or listed in a CSV, with the classifier's preprocessing.

    Args:
        source: A folder or a CSV. None gives 12 sample photos.
        classifier: Gives the preprocessing and the classes.
        stream: `pixels` decodes photos only as they are needed, so they may exceed memory.
        labelled: If the folders or the table name classes, read them as labels, and refuse
            faulty ones. False ignores them.

    Returns:
        The photos in the CSV's order, or else sorted by path. `images` holds them as floats in
        [0, 1] at the classifier's input size, and `pixels` as bytes. `labels` holds the
        classifier's class indices, or is None. `files` holds their paths.

    Raises:
        InputError: A photo cannot be read, or some labels are missing, unknown or ambiguous.
    """
    listing = list_photos(source)
    files = listing.files
    labels = None
    if labelled:
        with contextlib.suppress(Unlabelled):
            labels = listing.labels(classifier.class_names)
    if labels is not None:
        chosen = listing.distinct(labels, range(len(files)), most=len(files))
        files = [files[index] for index in chosen]
        labels = labels[chosen]
    preprocessing = classifier.preprocessing
    pixels = PhotoStream(files, preprocessing) if stream else read_photos(files, preprocessing)
    return Photos(pixels, labels, tuple(files))


def open_photos(files: Sequence[Path], preprocessing: Preprocessing) -> Any:
    """An array or, for many photos, a stream. Either way an unreadable one is an error now."""
    stream = PhotoStream(files, preprocessing)
    if math.prod(stream.shape) <= _KEPT_BYTES:
        return read_photos(files, preprocessing)
    for start in range(0, len(files), _CHECKED_TOGETHER):
        read_photos(files[start : start + _CHECKED_TOGETHER], preprocessing)
    return stream


def check_photos(images: Any) -> Any:
    """As `check_images`, for the functions that also take a stream."""
    return images if isinstance(images, PhotoStream) else check_images(images)
