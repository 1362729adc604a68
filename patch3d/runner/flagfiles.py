"""Splitting a flagfile into flags, each of which remembers its line."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from patch3d.core.errors import InputError
from patch3d.data.files import read_text

# Word processors turn two hyphens into a dash, and straight quotes into curly ones.
_DASHES = "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"
_DOUBLE_QUOTES = "\u201c\u201d\u201e"
_SINGLE_QUOTES = "\u2018\u2019\u201a"
_CLOSING_QUOTES = {
    '"': '"',
    "'": "'",
    **dict.fromkeys(_DOUBLE_QUOTES, f'"{_DOUBLE_QUOTES}'),
    **dict.fromkeys(_SINGLE_QUOTES, f"'{_SINGLE_QUOTES}"),
}

_NAME = r"[A-Za-z][\w-]*"
_FLAG = re.compile(rf"\s*[-{_DASHES}]{{1,2}}(?P<name>{_NAME})(?:(?P<equals>\s*=)|(?=[\s\\]|$))")
_COMMENT = r"(?:#|//)"
# A shell's mark that a command goes on in the next line: Unix's, PowerShell's or cmd.exe's.
_CONTINUATION = rf"(?:\s*\\|\s+[`^])(?:\s+{_COMMENT}.*|\s*)$"
_NEXT_FLAG = rf"\s+(?:--{_NAME}|[-{_DASHES}]{{1,2}}{_NAME}\s*=)"
_END_OF_VALUE = re.compile(rf"(?<!\s)(?:\s*$|\s+{_COMMENT}|{_CONTINUATION}|{_NEXT_FLAG})")
_NO_MORE_FLAGS = re.compile(rf"\s*$|\s*{_COMMENT}|{_CONTINUATION}")


class Located(str):
    """Text from a flagfile. `where` names its file and line, for errors."""

    where: str
    siblings: dict[str, str] | None = None  # Every flag of its file, once that is read.

    def __new__(cls, text: str, where: str = "") -> Self:
        self = super().__new__(cls, text)
        self.where = where
        return self


def locate(text: str, message: object) -> str:
    """Puts the file and line of `text` before a message about it, if it came from a flagfile."""
    return f"{text.where}: {message}" if isinstance(text, Located) else str(message)


@contextlib.contextmanager
def locating(text: str) -> Iterator[None]:
    """Applies `locate` to any `InputError` that is raised within."""
    try:
        yield
    except InputError as error:
        raise InputError(locate(text, error)) from None


def read_flagfile(file: Path) -> list[Located]:
    """Returns each flag as `--name=value`, or as `--name` if it has no value.

    Unlike absl's reader, this takes trailing comments, quotes and spaces around `=` as typed.
    Unlike a shell, it needs no quotes around spaces or apostrophes, and keeps backslashes.
    """
    words = []
    for number, text in enumerate(read_text(file).split("\n"), start=1):
        line = Located(text, f"{file}, line {number}")
        with locating(line):
            words += [Located(word, line.where) for word in _split_line(line)]
    return words


def _split_line(line: str) -> Iterator[str]:
    position = 0
    while not _NO_MORE_FLAGS.match(line, position):
        flag = _FLAG.match(line, position)
        if flag is None:
            raise InputError(
                f"{line[position:].strip()[:80]!r} is not a flag; write only --name=value, "
                "without the command, and begin a comment with #"
            )
        value, position = _read_value(line, flag.end())
        yield f"--{flag['name']}={value}" if value or flag["equals"] else f"--{flag['name']}"


def _read_value(line: str, start: int) -> tuple[str, int]:
    """Returns the value that follows `start`, and the position at which it ends."""
    text = line[start:].lstrip()
    if text[:1] in _CLOSING_QUOTES:
        return _read_quoted(line, len(line) - len(text))
    end = next(_END_OF_VALUE.finditer(line, start)).start()
    value = line[start:end].strip()
    looks_unfinished = not value or value.endswith(",")
    if looks_unfinished and (word := re.match(rf"\s+({_COMMENT}\w\S*)", line[end:])):
        raise InputError(
            f"{word[1]!r} could be a comment or belong to the value; "
            "quote the value, or put a space after the comment's mark"
        )
    return value, end


def _read_quoted(line: str, opening: int) -> tuple[str, int]:
    for closing in range(opening + 1, len(line)):
        if line[closing] in _CLOSING_QUOTES[line[opening]]:
            if _END_OF_VALUE.match(line, closing + 1) or line.startswith("#", closing + 1):
                return line[opening + 1 : closing], closing + 1
            is_apostrophe = line[closing] not in f'"{_DOUBLE_QUOTES}' and line[closing + 1] != ","
            if not is_apostrophe:
                break
    raise InputError(
        f"the quote in {line[opening:].strip()[:80]!r} does not close at the value's end; "
        "put one pair of quotes around the whole value"
    )
