"""CSV files: reading them as programs and spreadsheets save them, and writing them safely."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from patch3d.core.errors import InputError
from patch3d.data.files import read_text, replacing

_OPEN_QUOTE = "a quote opens here and takes in the next lines; close it, or remove it"


class Row(dict[str, str]):
    """A line's cells by `column_name`. `where` names the line, for errors."""

    where: str

    def text(self, *columns: str) -> str:
        """The first of these columns that has a value."""
        value = next(filter(None, map(self.get, columns)), None)
        if value is None:
            raise InputError(f"{self.where}: has no {' or '.join(columns)}")
        return value

    def number(self, column: str) -> float:
        text = self.text(column)
        # A spreadsheet may write 0,5 or 1,234; a comma before three digits could be either.
        plain = text.replace(",", ".") if not re.search(r"[1-9]\d*,\d{3}$", text) else text
        try:
            if math.isfinite(value := float(plain)):
                return value
        except ValueError:
            pass
        raise InputError(f"{self.where}: {column} is {text!r}; give a plain number")

    def integer(self, column: str) -> int:
        if not (value := self.number(column)).is_integer():
            raise InputError(f"{self.where}: {column} is {value}; give a whole number")
        return int(value)

    def path(self, *columns: str) -> Path:
        return Path(self.text(*columns).replace("\\", "/"))


def column_name(cell: str) -> str:
    """Case, spaces and underscores do not tell columns apart."""
    return re.sub(r"[\s_]", "", cell).casefold()


def check_listed_once(files: Sequence[Path], rows: Sequence[Row]) -> None:
    """Refuses rows that name the same file. `files` has one for each row."""
    first_rows: dict[str, Row] = {}
    for file, row in zip(files, rows, strict=True):
        first = first_rows.setdefault(os.path.normpath(file), row)
        if first is not row:
            raise InputError(
                f"{row.where}: lists {file} again, after {first.where}; keep one of the two lines"
            )


def read_table(file: Path, *columns: str) -> Iterator[Row]:
    """The rows under the first line that has one of `columns`, which also shows the separator."""
    lines = io.StringIO(read_text(file)).readlines()
    header_line, header, separator = _find_header(file, lines, columns)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    lines_read = header_line
    try:
        for cells in reader:
            row = Row(zip_longest(header, map(str.strip, cells[: len(header)]), fillvalue=""))
            row.where = f"{file}, line {lines_read + 1}"
            row_lines = lines[lines_read : header_line + reader.line_num]
            if len(row_lines) > 1 and _has_open_quote(row_lines, separator, len(header)):
                raise InputError(f"{row.where}: {_OPEN_QUOTE}")
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{row.where}: has more cells than the header; quote any {separator!r}"
                )
            lines_read += len(row_lines)
            if any(row.values()) and list(map(column_name, cells)) != header:
                yield row
    except csv.Error as error:
        ran_on = header_line + reader.line_num > lines_read + 1
        problem = _OPEN_QUOTE if ran_on else error
        raise InputError(f"{file}, line {lines_read + 1}: {problem}") from None


def _find_header(
    file: Path, lines: list[str], columns: Sequence[str]
) -> tuple[int, list[str], str]:
    """Returns the header's line number, its columns' names and its separator."""
    wanted = set(map(column_name, columns))
    for number, line in enumerate(lines[:100], start=1):
        headers = {separator: _column_names(line, separator) for separator in ",;\t"}
        separators = [separator for separator in headers if wanted & set(headers[separator])]
        if not separators:
            continue
        separator = max(separators, key=lambda separator: len(headers[separator]))
        header = headers[separator]
        if repeated := {name for name in header if name and header.count(name) > 1}:
            raise InputError(f"{file} has two columns named {min(repeated)!r}; remove one")
        return number, header, separator
    raise InputError(f"{file} has no {' or '.join(columns)} column; name the columns in line 1")


def _column_names(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return list(map(column_name, cells))


def _has_open_quote(lines: list[str], separator: str, columns: int) -> bool:
    """Whether lines that a quote has joined are rows of their own, and not one cell's lines."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # A second stray quote closes the first, and leaves valid CSV.
    return sum(line.count(separator) >= columns - 1 for line in lines) > 1


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    lines = chain([header], rows)
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(map(inert, line) for line in lines)
