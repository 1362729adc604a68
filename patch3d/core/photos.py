"""Sets of photographs: in memory, or decoded from their files a few at a time."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from patch3d.core.checks import check_images
from patch3d.core.classifier import Preprocessing
from patch3d.core.images import read_photos

_KEPT_BYTES = 2**28  # A set that decodes to more is streamed.
_CHECKED_TOGETHER = 64


@dataclasses.dataclass(frozen=True, eq=False)
class PhotoStream:
    """Stands in for an array of photos, and decodes those that are indexed."""

    files: Sequence[Path]
    how: Preprocessing

    def __len__(self) -> int:
        return len(self.files)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.how.size, 3

    def __getitem__(self, rows: Any) -> UInt8[np.ndarray, "n h w 3"]:
        distinct, order = np.unique(np.arange(len(self))[rows], return_inverse=True)
        return read_photos([self.files[row] for row in distinct], self.how)[order]


def open_photos(files: Sequence[Path], how: Preprocessing) -> Any:
    """An array or, for many photos, a stream. Either way an unreadable one is an error now."""
    stream = PhotoStream(files, how)
    if math.prod(stream.shape) <= _KEPT_BYTES:
        return read_photos(files, how)
    for start in range(0, len(files), _CHECKED_TOGETHER):
        read_photos(files[start : start + _CHECKED_TOGETHER], how)
    return stream


def check_photos(images: Any) -> Any:
    """As `check_images`, for the functions that also take a stream."""
    return images if isinstance(images, PhotoStream) else check_images(images)
