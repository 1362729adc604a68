"""Reading text files with clear errors, and writing them whole or not at all."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patch3d.core.errors import InputError

MAX_TEXT_BYTES = 64 * 2**20


def check_size(file: Path) -> None:
    if file.is_file() and file.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")


def read_text(file: Path) -> str:
    """Reads UTF-8, with or without the byte-order mark that Windows editors add."""
    check_size(file)
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it with that encoding") from None


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which then replaces `file` in one step."""
    partial = file.with_name(file.name + ".partial")
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(file: Path, data: bytes) -> None:
    with replacing(file) as partial:
        partial.write_bytes(data)


def copy_file(source: str | Path, file: str | Path) -> None:
    with replacing(Path(file)) as partial:
        shutil.copyfile(source, partial)


def write_text(file: Path, text: str) -> None:
    write_bytes(file, text.encode())


def write_json(file: Path, value: Any) -> None:
    write_text(file, json.dumps(value, indent=2, allow_nan=False) + "\n")
