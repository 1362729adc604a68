"""GTSRB's test photographs, from the official or the Kaggle folder layout."""

import csv
import io
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from artifact_design.standard import Standard
from patch3d.core.files import read_text
from patch3d.core.images import Photos, read_images

_TABLES = ("gt-final_test.csv", "test.csv")
_IMAGE_FOLDERS = (".", "GTSRB/Final_Test/Images", "Final_Test/Images", "Images")


def load_gtsrb(folder: str | Path, standard: Standard, size: tuple[int, int] = (48, 48)) -> Photos:
    """The test photos of the standard's classes, whole, resized, and labelled as it labels them."""
    labels = {sign.gtsrb_class: index for index, sign in enumerate(standard.signs)}
    if labels.keys() == {None}:
        raise ValueError(f"no sign of {standard.name} has a gtsrb_class; add them to its file")
    root = Path(folder).expanduser()
    table = _find_table(root)
    rows = [(name, labels[class_id]) for name, class_id in _read_table(table) if class_id in labels]
    if not rows:
        raise ValueError(f"{table} lists no photo of the classes of {standard.name}")
    places = [base / place for base in (table.parent, root) for place in _IMAGE_FOLDERS]
    home = next((place for place in places if (place / rows[0][0]).is_file()), None)
    if home is None:
        raise ValueError(
            f"{table} lists {rows[0][0]}, which is missing; unpack the test images there"
        )
    files = [home / name for name, _ in rows]
    pixels = read_images(
        files, size, lambda image: image.resize(size[::-1], Image.Resampling.BILINEAR)
    )
    return Photos(pixels, np.array([label for _, label in rows], np.int32), tuple(files))


def _find_table(root: Path) -> Path:
    if not root.is_dir():
        raise ValueError(f"there is no folder {str(root)!r}; give the folder that holds GTSRB")
    # The official labels are a download of their own, which unpacks beside the folder GTSRB.
    beside = [root.resolve().parent] if (root / "Final_Test").is_dir() else []
    for place in [*(root / name for name in (*_IMAGE_FOLDERS, "GTSRB")), *beside]:
        for file in sorted(place.glob("*")):
            if file.name.lower() in _TABLES:
                return file
    raise ValueError(
        f"{root} has neither GT-final_test.csv (the official test labels, a separate download) "
        "nor Test.csv (Kaggle's)"
    )


def _read_table(file: Path) -> list[tuple[PurePosixPath, int]]:
    """File names and classes. Spreadsheets change the separator, so the header decides it."""
    lines = read_text(file).splitlines()
    start = next((i for i, line in enumerate(lines) if "classid" in line.lower()), None)
    if start is None:
        raise ValueError(f"{file} has no ClassId column; use the table with the test labels")
    separator = max(";,\t", key=lines[start].count)
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])), delimiter=separator, skipinitialspace=True
    )
    header, rows = [cell.strip().lower() for cell in next(reader)], []
    for cells in reader:
        row = dict(zip(header, map(str.strip, cells), strict=False))
        name, class_id = row.get("filename") or row.get("path"), row.get("classid", "")
        if name and class_id.removesuffix(".0").isdecimal():
            rows.append((PurePosixPath(name.replace("\\", "/")), int(float(class_id))))
        elif any(row.values()):
            raise ValueError(
                f"{file}, line {start + reader.line_num}: needs a file name and a ClassId"
            )
    return rows
