"""Reading flagfiles and the command line into an experiment's settings."""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from patch3d.core.errors import InputError
from patch3d.core.files import read_text
from patch3d.core.settings import Declared, Settings

S = TypeVar("S", bound=Settings)

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the flagfiles inside the package; a checkout holds them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def read_arguments(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> dict[str, str]:
    """Each flag's text by name, with flagfiles and presets expanded in place; the last wins.

    Args:
        arguments: Words such as `--name=value`, or `--name` and then `value`.
        within: The flagfiles being read, outermost first.
    """
    found: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        name, equals, text = word.lstrip("-").partition("=")
        if not word.startswith("-") or not name:
            where = f" in {within[-1]}" if within else ""
            raise InputError(f"{word!r}{where} is not a flag; write --name=value")
        if name in ("help", "h"):
            name = "help"
        elif name.replace("-", "_") in ("dry_run", "array"):
            if equals and text.lower() not in ("true", "1"):
                raise InputError(f"--{name} is {text!r}; give it without a value, or leave it out")
            name = name.replace("-", "_")
        elif not equals:
            text = next(words, "--")
            if text.startswith("--"):
                raise InputError(f"--{name} has no value; write --{name}=value")
        if name == "preset":
            found |= _read_flagfile(_preset(text), within)
        elif name == "flagfile":
            folder = within[-1].parent if within else Path()
            found |= _read_flagfile(folder / Path(text).expanduser(), within)
        else:
            found[name] = text
    return found


def _preset(name: str) -> Path:
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.flags"))}
    if name not in presets:
        raise InputError(f"there is no preset {name!r}; choose one of {', '.join(presets)}")
    return presets[name]


def _read_flagfile(file: Path, within: tuple[Path, ...]) -> dict[str, str]:
    """Unlike absl's reader, takes trailing comments, quotes and spaces around `=` as typed."""
    if file.resolve() in within:
        raise InputError(f"flagfile {file} includes itself")
    words = []
    for line in read_text(file).splitlines():
        line = re.sub(r"(^|\s)(#|//).*", "", line) if '"' not in line else line
        if match := re.fullmatch(r"\s*(--?\w+)(?:\s*=\s*|\s+)(.*?)\s*", line):
            flag, text = match.groups()
            if text.startswith(('"', "'")):
                text = shlex.split(text.replace("\\", "\\\\"), comments=True)[0]
            words.append(f"{flag}={text}")
        elif line.strip() and not line.lstrip().startswith(("#", "//")):
            words.append(line.strip())
    return read_arguments(words, (*within, file.resolve()))


class _Parser(flags.ArgumentParser):
    """Parses a declared setting: fractions such as 8/255, ranges such as -40,40."""

    def __init__(self, declared: Declared) -> None:
        self.declared = declared

    def parse(self, argument: Any) -> Any:
        kind = self.declared.kind
        if not isinstance(argument, str):
            return argument
        if self.declared.optional and not argument:
            return None
        if kind is str:
            return argument
        try:
            if kind in (int, float):
                return _number(argument)
            ends = [_number(end) for end in argument.strip("()[] ").split(",")]
        except (ValueError, ZeroDivisionError, OverflowError):
            example = {int: "a whole number", float: "a number such as 0.5 or 8/255"}
            wanted = example.get(kind, "numbers and commas, as in -40,40")
            raise InputError(f"give {wanted}") from None
        return ends[0] if len(ends) == 1 else tuple(ends)


def _number(text: str) -> float:
    numerator, slash, denominator = text.replace("\N{MINUS SIGN}", "-").partition("/")
    value = float(Fraction(float(numerator)) / Fraction(float(denominator) if slash else 1))
    return int(value) if value.is_integer() else value


def _define(settings: Settings) -> flags.FlagValues:
    values = flags.FlagValues()
    for name, declared in settings.declared().items():
        choices = f" One of {', '.join(declared.rule.choices)}." if declared.rule.choices else ""
        flags.DEFINE(
            _Parser(declared),
            name,
            declared.value,
            declared.rule.help + choices,
            values,
            flags.ArgumentSerializer(),
            module_name="The experiment's flags",
        )
    return values


def describe(settings: Settings) -> str:
    """The flags of `settings`, for `--help`."""
    return _define(settings).get_help(include_special_flags=False)


def apply(settings: S, texts: dict[str, str]) -> S:
    """Returns `settings` with the flags applied. A flag that it would ignore is an error."""
    settings = settings.chosen(texts)
    values, declared = _define(settings), settings.declared()
    for name in texts:
        if name not in declared:
            raise InputError(f"this experiment has no flag --{name}; {_hint(name, declared)}")
    try:
        values(["", *(f"--{name}={text}" for name, text in texts.items())])
    except flags.Error as error:
        raise InputError(str(error)) from None
    given = {name: values[name].value for name in texts}
    for name, value in given.items():
        if declared[name].rule.path and value and Path(value).expanduser().exists():
            given[name] = str(Path(value).expanduser().absolute())
    return settings.updated(given)


def _hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(
        name,
        [*known, "workdir", "flagfile", "preset", "experiment", "dry_run", "array", "hosts"],
        n=1,
    )
    return f"did you mean --{close[0]}?" if close else "see --help"
