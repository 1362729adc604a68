"""Listing the photos that a user gives: in a folder, in class folders or in a table."""

import dataclasses
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np

from patch3d.core.errors import InputError
from patch3d.data.csv_tables import Row, check_listed_once, read_table
from patch3d.data.files import file_digest
from patch3d.data.folders import files_under, has_photo_suffix, photos_under
from patch3d.data.labels import folder_labels, imagenet_labels, is_imagenet_validation, table_labels

_FILE_COLUMNS = ("file", "filename", "path", "filepath", "image", "imageid")
_IMAGENET_FILE = re.compile(r"ILSVRC2012_val_\d{8}|n\d{8}_\d+")
# Real photographs in scikit-image's wheel; no two show one scene. They are read from there, and
# not copied into this package, because scikit-image states no licence for the motorcycle.
_SHIPPED = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "clock_motion.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "hubble_deep_field.jpg",
    "motorcycle_left.png",
    "rocket.jpg",
)


@dataclasses.dataclass(frozen=True)
class Listing:
    """The photos of a folder or a CSV. `rows` has a CSV's row for each file, or is empty."""

    source: Path
    files: list[Path]
    rows: Sequence[Row] = ()

    def labels(self, class_names: Sequence[str]) -> np.ndarray:
        """Each file's class index.

        Raises:
            Unlabelled: Nothing here names a class.
            InputError: There are labels, but some are missing, unknown or ambiguous.
        """
        if self.rows:
            labels = table_labels(self.rows, class_names)
        elif is_imagenet_validation(self.source, self.files):
            labels = imagenet_labels(self.source, self.files, class_names)
        else:
            labels = folder_labels(self.source, self.files, class_names)
        return np.array(labels, np.int32)

    def distinct(self, labels: np.ndarray, order: Iterable[int], most: int) -> np.ndarray:
        """The first `most` of the indices in `order`, leaving out copies of earlier photos.

        A copy has the same bytes. One with another label is an error, as is any in a CSV.
        ImageNet's own duplicates stay, because its published figures count them.
        """
        digest = cache(lambda index: file_digest(self.files[index]))
        # Only files of equal sizes are hashed.
        first_of_size: dict[int, int] = {}
        first_with_digest: dict[str, int] = {}
        chosen: list[int] = []
        for index in order:
            if len(chosen) == most:
                break
            file = self.files[index]
            original = index
            if not _IMAGENET_FILE.fullmatch(file.stem):
                rival = first_of_size.setdefault(file.stat().st_size, index)
                if rival != index:
                    first_with_digest.setdefault(digest(rival), rival)
                    original = first_with_digest.setdefault(digest(index), index)
            if original == index:
                chosen.append(index)
            elif self.rows or labels[original] != labels[index]:
                earlier, later = map(self._where, sorted([original, index]))
                remedy = "one of the two lines" if self.rows else "it in one class's folder"
                raise InputError(f"{later} is the same photo as {earlier}; keep {remedy}")
        return np.array(chosen)

    def _where(self, index: int) -> str:
        file = self.files[index]
        return f"{self.rows[index].where} ({file.name})" if self.rows else str(file)


def list_photos(source: str | Path | None) -> Listing:
    """The photos that a CSV lists, or those under a folder, sorted.

    None gives the few that scikit-image ships.
    """
    if source is None:
        folder = Path(str(resources.files("skimage") / "data"))
        return Listing(folder, [folder / name for name in _SHIPPED])
    root = Path(os.path.expanduser(source))
    if root.is_dir():
        return Listing(root, photos_under(root))
    if has_photo_suffix(root) or not root.is_file():
        raise InputError(f"there is no folder {str(root)!r}; give a folder of photos, or a CSV")
    rows = list(read_table(root, *_FILE_COLUMNS))
    if not rows:
        raise InputError(f"{root} lists no photos")
    files = _find_files(root.parent, rows)
    check_listed_once(files, rows)
    return Listing(root, files, rows)


def list_images(source: str | Path | None) -> list[Path]:
    """The files of `list_photos`, for work that needs no labels."""
    return list_photos(source).files


def _find_files(folder: Path, rows: Sequence[Row]) -> list[Path]:
    """A file is found by its path from the table's folder, or by its bare name anywhere below."""

    @cache
    def by_name() -> dict[str, list[Path]]:
        namesakes = defaultdict(list)
        for file in filter(has_photo_suffix, files_under(folder)):
            for name in {file.name, file.stem, file.relative_to(folder).as_posix()}:
                namesakes[_folded(name)].append(file)
        return namesakes

    files = []
    for row in rows:
        name = row.path(*_FILE_COLUMNS)
        matches = [folder / name]
        if not os.path.isfile(matches[0]):
            matches = by_name().get(_folded(name.as_posix()), [])
        if len(matches) != 1:
            raise InputError(
                f"{row.where}: {len(matches)} photos under {folder} match {str(name)!r}; "
                "give its path"
            )
        files.append(matches[0])
    return files


def _folded(name: str) -> str:
    """Without case, and with accents composed, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()
