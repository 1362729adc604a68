"""GTSRB's photographs, from the official or the Kaggle folder layout."""

from pathlib import Path

import numpy as np

from artifact_design.signs.standard import Standard
from patch3d.core.errors import InputError
from patch3d.data.csv_tables import Row, check_listed_once, read_table
from patch3d.data.images import read_photos
from patch3d.data.photos import Photos
from patch3d.victims.preprocessing import Preprocessing

_CLASSES = 43
_TEST_FOLDERS = (".", "GTSRB/Final_Test/Images", "Final_Test/Images", "Images")
_TRAINING_FOLDERS = ("GTSRB/Final_Training/Images", "Final_Training/Images", "Images")


def load_gtsrb(
    folder: str | Path, standard: Standard, size: tuple[int, int] = (48, 48), split: str = "test"
) -> Photos:
    """Loads GTSRB's photographs of a standard's classes.

    Args:
        folder: The unpacked data set, in the official layout or in Kaggle's.
        standard: Only the photos of its signs' `gtsrb_class` are loaded.
        size: The height and width in pixels, to which each photo is resized whole.
        split: `test` or `train`.

    Returns:
        The photos, whose labels are the standard's class indices and not GTSRB's.
    """
    labels = {sign.gtsrb_class: index for index, sign in enumerate(standard.signs)}
    if labels.keys() == {None}:
        raise InputError(f"no sign of {standard.name} has a gtsrb_class; add them to its file")
    listed = [
        (file, labels[gtsrb_class])
        for file, gtsrb_class in list_gtsrb(folder, split)
        if gtsrb_class in labels
    ]
    if not listed:
        raise InputError(f"{folder} has no {split} photo of the classes of {standard.name}")
    files = [file for file, _ in listed]
    pixels = read_photos(files, Preprocessing(size, 1.0, crop_mode="squash"))
    return Photos(pixels, np.array([label for _, label in listed], np.int32), tuple(files))


def list_gtsrb(folder: str | Path, split: str) -> list[tuple[Path, int]]:
    """Each photo's file and GTSRB class."""
    root = Path(folder).expanduser()
    if split not in ("test", "train"):
        raise InputError(f"split is {split!r}; give test or train")
    if not root.is_dir():
        raise InputError(f"there is no folder {str(root)!r}; give the folder that holds GTSRB")
    rows: list[Row] = []
    files: list[Path] = []
    for table in _test_tables(root) if split == "test" else _training_tables(root):
        table_rows = list(read_table(table, "ClassId"))
        rows += table_rows
        files += _files(root, table, table_rows)
    check_listed_once(files, rows)
    return [(file, _class(row)) for file, row in zip(files, rows, strict=True)]


def _files(root: Path, table: Path, rows: list[Row]) -> list[Path]:
    """A table's photos, which lie wherever its first one does."""
    if not rows:
        raise InputError(f"{table} lists no photos; unpack it again")
    names = [row.path("filename", "path") for row in rows]
    places = [base / place for base in (table.parent, root) for place in _TEST_FOLDERS]
    home = next((place for place in places if (place / names[0]).is_file()), None)
    if home is None:
        raise InputError(f"{table} lists {names[0]}, which is missing; unpack the images there")
    return [home / name for name in names]


def _class(row: Row) -> int:
    gtsrb_class = row.integer("classid")
    if not 0 <= gtsrb_class < _CLASSES:
        raise InputError(f"{row.where}: classid is {gtsrb_class}; give 0 to {_CLASSES - 1}")
    return gtsrb_class


def _named(places: list[Path], *names: str) -> list[Path]:
    """A list of the first file in these folders that has one of the names, in any case."""
    files = (file for place in places for file in sorted(place.glob("*")))
    return [file for file in files if file.name.lower() in names][:1]


def _test_tables(root: Path) -> list[Path]:
    # The official labels are a download of their own, which unpacks beside the folder GTSRB.
    beside = [root.resolve().parent] if (root / "Final_Test").is_dir() else []
    places = [*(root / name for name in (*_TEST_FOLDERS, "GTSRB")), *beside]
    if tables := _named(places, "gt-final_test.csv", "test.csv"):
        return tables
    raise InputError(
        f"{root} has neither GT-final_test.csv (the official test labels, a separate download) "
        "nor Test.csv (Kaggle's)"
    )


def _training_tables(root: Path) -> list[Path]:
    if tables := _named([root], "train.csv"):
        return tables
    for place in _TRAINING_FOLDERS:
        folders = [folder for folder in sorted((root / place).glob("[0-9]*")) if folder.is_dir()]
        if folders:
            return [_class_table(folder) for folder in folders]
    raise InputError(
        f"{root} has neither Final_Training (the official one) nor Train.csv (Kaggle's)"
    )


def _class_table(folder: Path) -> Path:
    name = f"GT-{folder.name}.csv"
    if tables := _named([folder], name.lower()):
        return tables[0]
    raise InputError(f"{folder} has no {name}, which lists its photos; unpack it again")
