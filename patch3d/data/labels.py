"""Reading photos' classes from their folders, from a table, or from ImageNet's annotations."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.names import find_class
from patch3d.data.csv_tables import Row, read_table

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


class Unlabelled(InputError):
    """The photos have no labels at all, as opposed to faulty ones. Patches need none."""


def table_labels(rows: Sequence[Row], class_names: Sequence[str]) -> list[int]:
    if not rows[0].keys() & _LABEL_COLUMNS:
        raise Unlabelled(f"{rows[0].where}: has no label; name the column of classes `label`")
    return _classes(((row.where, _label(row)) for row in rows), class_names)


def _label(row: Row) -> str:
    """From the table's first label column, so that an empty cell never falls to another."""
    column = next((name for name in _LABEL_COLUMNS if name in row), "label")
    text = row.text(column)
    if column == "predictionstring":  # Kaggle's ImageNet: a WordNet id, then boxes.
        return text.split()[0]
    whole, _, decimals = text.replace(",", ".").partition(".")
    return whole if whole.isdecimal() and not decimals.strip("0") else text


def _classes(named: Iterable[tuple[str, str]], class_names: Sequence[str]) -> list[int]:
    """Looks up pairs of a place, for errors, and the label that was written there."""
    find = cache(partial(find_class, class_names))
    labels = []
    for where, name in named:
        try:
            labels.append(find(name))
        except InputError as error:
            raise InputError(f"{where} does not name a class: {error}") from None
    return labels


def folder_labels(root: Path, files: Sequence[Path], class_names: Sequence[str]) -> list[int]:
    """A photo's class is named by its folder directly under `root`, however deep it lies."""

    @cache
    def class_of(name: str) -> int | None:
        try:
            return find_class(class_names, name)
        except InputError:
            return None

    parents = [file.parent for file in files]
    paths = {folder: folder.relative_to(root).parts for folder in parents}
    labels = {}
    try:
        for folder, names in paths.items():
            if not names:
                raise InputError(
                    f"{root} has photos outside class folders, such as "
                    f"{files[parents.index(root)].name}; give each class a folder, or give a CSV"
                )
            top = names[0]
            for depth, name in enumerate(names[1:], start=1):
                # A number under a class's name counts tracks or batches, and is no index.
                is_serial = name.isdecimal() and not top.isdecimal()
                if not is_serial and class_of(name) not in (None, class_of(top)):
                    raise InputError(_two_levels(root, names[:depth], name))
            labels[folder] = _top_class(root / top, names[1:], class_names)
    except InputError as error:
        if any(class_of(name) is not None for names in paths.values() for name in names):
            raise
        raise Unlabelled(str(error)) from None
    return [labels[folder] for folder in parents]


def _two_levels(root: Path, above: Sequence[str], name: str) -> str:
    parent = root.joinpath(*above)
    return (
        f"{parent / name} is named as a class, but labels come from the folders directly under "
        f"{root}; give {parent} if that holds the class folders, or else a CSV"
    )


def _top_class(folder: Path, below: Sequence[str], class_names: Sequence[str]) -> int:
    try:
        return find_class(class_names, folder.name)
    except InputError as error:
        hint = f" (if it holds the class folders, give {folder} itself)" if below else ""
        raise InputError(f"folder {folder} does not name a class{hint}: {error}") from None


def is_imagenet_validation(root: Path, files: Sequence[Path]) -> bool:
    return all(file.name.startswith(_IMAGENET_VALIDATION) and file.parent == root for file in files)


def imagenet_labels(root: Path, files: Sequence[Path], class_names: Sequence[str]) -> list[int]:
    """The classes of the photos in ImageNet's flat validation folder."""
    wnids = _imagenet_wnids(root)
    for file in files:
        if file.stem not in wnids:
            raise InputError(f"ImageNet's labels have none for {file}; restore its name")
    return _classes(((str(file), wnids[file.stem]) for file in files), class_names)


def _imagenet_wnids(folder: Path) -> dict[str, str]:
    """The validation photos' WordNet ids, from Kaggle's table or the official development kit."""
    for place in [folder, *folder.resolve().parents[:4]]:
        if (table := place / "LOC_val_solution.csv").is_file():
            return {row.text("imageid"): _label(row) for row in read_table(table, "ImageId")}
        if (kit := place / "ILSVRC2012_devkit_t12/data").is_dir():
            return _development_kit(kit)
    raise Unlabelled(
        f"{folder} holds ImageNet's validation photos without labels; "
        "put LOC_val_solution.csv or the unpacked ILSVRC2012_devkit_t12 in or beside it"
    )


def _development_kit(folder: Path) -> dict[str, str]:
    from scipy.io import matlab  # Slow to import.

    try:
        synsets = matlab.loadmat(folder / "meta.mat", squeeze_me=True)["synsets"]
        wnids = dict(zip(map(int, synsets["ILSVRC2012_ID"]), synsets["WNID"], strict=True))
        ids = np.loadtxt(folder / "ILSVRC2012_validation_ground_truth.txt", int, ndmin=1)
        return {f"{_IMAGENET_VALIDATION}{i:08}": wnids[n] for i, n in enumerate(ids, start=1)}
    except (LookupError, OSError, ValueError, matlab.MatReadError) as error:
        raise InputError(f"cannot read {folder} ({error!r}); unpack the kit again") from None
