"""Reading the CSV files that the participants of a user study save."""

import dataclasses
from pathlib import Path

from patch3d.core.errors import InputError
from patch3d.core.names import plain_name
from patch3d.data.csv_tables import Row, read_table


@dataclasses.dataclass
class Participant:
    """One person's answers.

    Attributes:
        condition: The name of the standard that the person saw.
        questions: How many questions the study asks.
        correct: Whether each question, numbered from 1, was answered correctly.
        study: The digest of the questionnaire, or None if the file has none.
    """

    condition: str
    questions: int
    correct: dict[int, bool]
    study: str | None = dataclasses.field(default=None, repr=False)

    @property
    def accuracy(self) -> float:
        return sum(self.correct.values()) / self.questions


def read_answers(source: Path) -> dict[str, Participant]:
    """Reads one CSV file, or all those under a folder, and returns the participants by name.

    A file that was sent twice counts once. It is an error if answers are missing, contradict
    each other, or belong to more than one study.
    """
    rows = [row for file in _csv_files(source) for row in read_table(file, "participant")]
    if not rows:
        raise InputError(
            f"{source} holds no answers; give the CSV files that the questionnaire saves"
        )
    signs = {_cell(row, "truth") for row in rows}
    rows_by_name: dict[str, list[Row]] = {}
    for row in rows:
        if (answer := _cell(row, "answer")) not in signs:
            raise InputError(f"{row.where}: the answer {answer!r} is none of the signs asked about")
        rows_by_name.setdefault(_cell(row, "participant"), []).append(row)
    people = {name: _participant(name, lines) for name, lines in rows_by_name.items()}
    _check_one_digest(rows)
    _check_same_questions(list(rows_by_name.values()))
    return people


def _csv_files(source: Path) -> list[Path]:
    """The files to read, less hidden files and the lock files of spreadsheets."""
    if not source.is_dir():
        return [source]
    return [
        file
        for file in sorted(source.rglob("*"))
        if file.suffix.lower() == ".csv" and not file.name.startswith((".", "~"))
    ]


def _cell(row: Row, column: str) -> str:
    """The cell, without the apostrophe that kept a spreadsheet from taking it for a formula."""
    return plain_name(row.text(column).removeprefix("'"))


def _study(row: Row) -> str | None:
    return _cell(row, "study") if row.get("study") else None


def _participant(name: str, rows: list[Row]) -> Participant:
    first = rows[0]
    person = Participant(_cell(first, "condition"), first.integer("questions"), {}, _study(first))
    for row in rows:
        question = row.integer("question")
        if not 1 <= question <= person.questions:
            raise InputError(f"{row.where}: question is {question}; give 1 to {person.questions}")
        is_correct = _cell(row, "truth") == _cell(row, "answer")
        if (
            _cell(row, "condition") != person.condition
            or row.integer("questions") != person.questions
            or person.correct.get(question, is_correct) != is_correct
        ):
            raise InputError(f"{row.where}: contradicts an earlier line of {name!r}; remove one")
        person.correct[question] = is_correct
    if len(person.correct) != person.questions:
        raise InputError(
            f"{first.where}: {name!r} has {len(person.correct)} of {person.questions} answers; "
            "restore the others, or remove these"
        )
    return person


def _check_one_digest(rows: list[Row]) -> None:
    first = rows[0]
    for row in rows:
        if _study(row) != _study(first):
            raise InputError(
                f"{row.where}: belongs to {_study(row) or 'an unnamed study'}, but {first.where} "
                f"to {_study(first) or 'an unnamed study'}; give the answers of one study at a time"
            )


def _check_same_questions(participants_rows: list[list[Row]]) -> None:
    """Tells studies apart by what they ask, which is all that files without a digest show."""

    def asked(rows: list[Row]) -> tuple[int, set[str]]:
        return rows[0].integer("questions"), {_cell(row, "truth") for row in rows}

    first = participants_rows[0]
    first_count, first_signs = asked(first)
    for rows in participants_rows[1:]:
        count, signs = asked(rows)
        if count != first_count:
            difference = f"has {count} questions, but {first[0].where} has {first_count}"
        elif signs != first_signs:
            odd_signs = sorted(signs ^ first_signs)[:4]
            difference = f"the signs {odd_signs} are asked only here or only at {first[0].where}"
        else:
            continue
        raise InputError(
            f"{rows[0].where}: {difference}; undo any edit, or give one study's answers at a time"
        )
