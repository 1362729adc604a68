"""Finding photos and their labels: in a folder, in class folders or in a table."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from importlib import resources
from pathlib import Path

import numpy as np

from patch3d.core.classifier import find_class
from patch3d.core.errors import InputError
from patch3d.core.tables import Row, read_table

_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
_SUFFIXES |= {".webp", ".avif", ".heic", ".heif"}
_HIDDEN = (".", "@eaDir", "__MACOSX", "$RECYCLE.BIN")
_FILE_COLUMNS = ("file", "filename", "path", "filepath", "image", "imageid")
_LABEL_COLUMNS = (
    "label",
    "class",
    "classindex",
    "classid",
    "wnid",
    "classname",
    "predictionstring",
)
_IMAGENET_VALIDATION = "ILSVRC2012_val_"
# Real photographs in scikit-image's wheel; no two show one scene.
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


def list_images(source: str | Path | None) -> list[Path]:
    """The photos that a CSV lists, or those under a folder, sorted and without hidden ones.

    None gives the few that scikit-image ships.
    """
    if source is None:
        return [Path(str(resources.files("skimage") / "data" / name)) for name in _SHIPPED]
    root = Path(source).expanduser()
    if root.is_file():
        return [file for file, _ in _listed(root)]
    if not root.is_dir():
        raise InputError(f"there is no folder {str(root)!r}; give a folder of photos, or a CSV")
    files, seen = [], set()
    for parent, folders, names in os.walk(root, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(_HIDDEN) and Path(parent, name).resolve() not in seen
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    files = sorted(file for file in files if file.suffix.lower() in _SUFFIXES)
    if not files:
        raise InputError(f"{root} holds no images; give a folder of JPEG or PNG photos")
    return files


def list_labels(
    source: str | Path, files: Sequence[Path], class_names: Sequence[str]
) -> np.ndarray:
    """The class of each of `list_images`' files: an index, a class name or a WordNet id."""
    root, find = Path(source).expanduser(), cache(partial(find_class, class_names))
    if root.is_file():
        named = [(row.where, _label(row)) for row in read_table(root, *_FILE_COLUMNS)]
    elif all(file.name.startswith(_IMAGENET_VALIDATION) and file.parent == root for file in files):
        wnids = _imagenet_labels(root)
        named = [(str(file), wnids.get(file.stem, file.stem)) for file in files]
    elif any(file.parent == root for file in files):
        raise InputError(
            f"{root} has photos outside class folders; give each class a folder, or give a CSV"
        )
    else:
        named = [(f"folder {file.parent}", file.parent.name) for file in files]
    labels = []
    for where, name in named:
        try:
            labels.append(find(name))
        except ValueError as error:
            raise InputError(f"{where} does not name a class: {error}") from None
    return np.array(labels, np.int32)


def has_labels(source: str | Path) -> bool:
    """Whether `source` is a table with a label column. Folders may be named for other reasons."""
    root = Path(source).expanduser()
    return root.is_file() and bool(next(read_table(root, *_FILE_COLUMNS)).keys() & _LABEL_COLUMNS)


def _label(row: Row) -> str:
    """From the table's first label column, so that an empty cell never falls to another."""
    column = next((name for name in _LABEL_COLUMNS if name in row), "label")
    text = row.text(column)
    if column == "predictionstring":  # Kaggle's ImageNet: a WordNet id, then boxes.
        return text.split()[0]
    whole, _, decimals = text.replace(",", ".").partition(".")
    return whole if whole.isdecimal() and not decimals.strip("0") else text


def _listed(table: Path) -> list[tuple[Path, Row]]:
    """A file is found from the table's folder or, failing that, by its name anywhere below."""

    @cache
    def by_name() -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in list_images(table.parent):
            for name in (file.name, file.stem):
                found[name.casefold()].append(file)
        return found

    listed = []
    for row in read_table(table, *_FILE_COLUMNS):
        name = row.path(*_FILE_COLUMNS)
        matches = [table.parent / name]
        if not matches[0].is_file():
            matches = by_name().get(name.name.casefold(), []) if len(name.parts) == 1 else []
        if len(matches) != 1:
            raise InputError(
                f"{row.where}: {len(matches)} photos under {table.parent} match {str(name)!r}; "
                "give its path"
            )
        listed.append((matches[0], row))
    if not listed:
        raise InputError(f"{table} lists no photos")
    return listed


def _imagenet_labels(folder: Path) -> dict[str, str]:
    """The validation photos' WordNet ids, from Kaggle's table or the official development kit."""
    for place in [folder, *folder.resolve().parents[:4]]:
        if (table := place / "LOC_val_solution.csv").is_file():
            return {row.text("imageid"): _label(row) for row in read_table(table, "ImageId")}
        if (kit := place / "ILSVRC2012_devkit_t12/data").is_dir():
            from scipy.io import loadmat  # Slow to import.

            synsets = loadmat(kit / "meta.mat", squeeze_me=True)["synsets"]
            wnids = dict(zip(map(int, synsets["ILSVRC2012_ID"]), synsets["WNID"], strict=True))
            ids = np.loadtxt(kit / "ILSVRC2012_validation_ground_truth.txt", int, ndmin=1)
            return {f"{_IMAGENET_VALIDATION}{i:08}": wnids[n] for i, n in enumerate(ids, start=1)}
    raise InputError(
        f"{folder} holds ImageNet's validation photos without labels; "
        "put LOC_val_solution.csv or the unpacked ILSVRC2012_devkit_t12 in or beside it"
    )
