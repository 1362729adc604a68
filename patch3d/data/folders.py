"""Finding the photos under a folder, so that none is passed over unnoticed."""

import os
from collections.abc import Iterator
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.data.decoding import SUFFIXES, is_image

_PHOTO_SUFFIXES = {suffix for suffixes in SUFFIXES.values() for suffix in suffixes}
_RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
_UNREAD_SUFFIXES = {".dcm", ".exr", ".hdr", ".j2k", ".jp2", ".jxl", ".jxr", ".pam", ".pcx", ".pfm"}
_UNREAD_SUFFIXES |= {".psd", ".qoi", ".svg", ".tga", ".xcf", *_RAW_SUFFIXES}
_ANNOTATION_SUFFIXES = {".csv", ".json", ".txt", ".xml"}  # Often one a photo, so never opened.
_SYSTEM_FOLDERS = ("@eaDir", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def files_under(folder: Path, within: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below, through links, apart from hidden ones and those in run directories.

    `within` holds the real folders that led here. A link back to one of them is not followed.
    """
    within = (*within, folder.resolve())
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        path = folder / entry.name
        if not entry.is_dir():
            yield path
            continue
        target = path.resolve()
        leads_back = entry.is_symlink() and any(seen.is_relative_to(target) for seen in within)
        if not leads_back and not (path / "run.json").exists():
            yield from files_under(path, within)


def has_photo_suffix(file: Path) -> bool:
    return file.suffix.lower() in _PHOTO_SUFFIXES


def photos_under(folder: Path) -> list[Path]:
    """The photos below a folder, sorted. An image that would be left out is an error."""
    files = sorted(files_under(folder))
    photos = [file for file in files if has_photo_suffix(file)]
    others = [
        file
        for file in files
        if not has_photo_suffix(file) and file.suffix.lower() not in _ANNOTATION_SUFFIXES
    ]
    # A camera's raw file, or a backup such as a.jpg.bak, is no loss beside its own photo.
    namesakes = {*photos, *(photo.with_suffix("") for photo in photos)} if others else set()
    for file in others:
        if file.with_suffix("") not in namesakes:
            _check_is_no_photo(file)
    if not photos:
        raise InputError(f"{folder} holds no images; give a folder of JPEG or PNG photos")
    return photos


def _check_is_no_photo(file: Path) -> None:
    if not os.path.exists(file):
        raise InputError(f"{file} links to {file.readlink()}, which is missing; mend or remove it")
    if file.suffix.lower() in _UNREAD_SUFFIXES:
        raise InputError(
            f"{file} is in a format that is not read; convert such files to JPEG or PNG, "
            "or move them away"
        )
    if file.is_file() and is_image(file):
        raise InputError(
            f"{file} is an image without an image's ending; give such files one, as in .jpg, "
            "or move them away"
        )
