"""Reading CSV files as programs write them and as spreadsheets save them again."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.core.files import read_text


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


def _header(line: str) -> tuple[list[str], str]:
    separator = max(",;\t", key=line.count)
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return list(map(column_name, cells)), separator


def read_table(file: Path, *columns: str) -> Iterator[Row]:
    """The rows under the first line that has one of `columns`, which also shows the separator."""
    lines = read_text(file).splitlines(keepends=True)
    wanted = set(map(column_name, columns))
    start = next((i for i, line in enumerate(lines[:100]) if wanted & set(_header(line)[0])), None)
    if start is None:
        raise InputError(f"{file} has no {' or '.join(columns)} column; name the columns in line 1")
    header, separator = _header(lines[start])
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{file} has two columns named {min(repeated)!r}; remove one")
    body = io.StringIO("".join(lines[start + 1 :]), newline=None)
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            row = Row(zip(header, [*map(str.strip, cells), *[""] * len(header)], strict=False))
            row.where = f"{file}, line {start + 1 + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{row.where}: has more cells than the header; quote any {separator!r}"
                )
            if any(row.values()) and list(map(column_name, cells)) != header:
                yield row
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1 + reader.line_num}: {error}") from None
