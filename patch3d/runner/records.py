"""Reading the JSON files of a run, which a crash or a bad copy may have damaged."""

from pathlib import Path
from typing import Any, NoReturn, Self

from patch3d.core.errors import InputError
from patch3d.data.files import read_json


class Record(dict[str, Any]):
    """A file's JSON object. Asking for an entry that it lacks is an error that names the remedy."""

    def __init__(self, entries: dict[str, Any], file: Path, remedy: str) -> None:
        super().__init__(entries)
        self._file = file
        self._remedy = remedy

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"{self._file} is damaged: it has no {name!r}; {self._remedy}")

    def checked(self, **kinds: Any) -> Self:
        """Itself, if each of the named entries has the given type."""
        for name, kind in kinds.items():
            if not isinstance(self[name], kind):
                raise InputError(f"{self._file} is damaged in its {name!r}; {self._remedy}")
        return self


def read_record(file: Path, remedy: str, **kinds: Any) -> Record:
    """Reads a JSON object whose named entries must have the given types.

    Args:
        file: A file that this package wrote.
        remedy: What the user can do if it is damaged, as the end of a sentence.
        kinds: As for `Record.checked`.
    """
    try:
        entries = read_json(file)
    except InputError as error:
        raise InputError(f"{error}; {remedy}") from None
    return Record(entries if isinstance(entries, dict) else {}, file, remedy).checked(**kinds)
