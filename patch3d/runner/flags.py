"""Reading flagfiles and the command line into an experiment's settings."""

import contextlib
import difflib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from patch3d.core.errors import InputError
from patch3d.core.settings import Declared, Names, Settings, refuse_ignored
from patch3d.runner.flagfiles import Located, locate, locating, read_flagfile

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
    texts: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        with locating(word):
            name, text = _name_and_text(word, words)
            if name == "preset":
                texts |= _expand(_preset(text), within)
            elif name == "flagfile":
                folder = within[-1].parent if within else Path()
                texts |= _expand(folder / os.path.expanduser(text), within)
            else:
                texts[name] = Located(text, word.where) if isinstance(word, Located) else text
    return texts


def _name_and_text(word: str, later_words: Iterator[str]) -> tuple[str, str]:
    name, equals, text = word.lstrip("-").partition("=")
    if not word.startswith("-") or not name:
        raise InputError(f"{word!r} is not a flag; write --name=value")
    if name in ("help", "h"):
        return "help", text
    if name.replace("-", "_") in ("dry_run", "array"):
        if equals and text.lower() not in ("true", "1"):
            raise InputError(f"--{name} is {text!r}; give it without a value, or leave it out")
        return name.replace("-", "_"), text
    if not equals:
        text = next(later_words, "--")
        if text.startswith("--"):
            raise InputError(f"--{name} has no value; write --{name}=value")
    return name, text


def _preset(name: str) -> Path:
    presets = {file.stem: file for file in sorted(PRESETS.glob("*.flags"))}
    if name not in presets:
        raise InputError(f"there is no preset {name!r}; choose one of {', '.join(presets)}")
    return presets[name]


def _expand(file: Path, within: tuple[Path, ...]) -> dict[str, str]:
    words = read_flagfile(file)
    if file.resolve() in within:
        raise InputError(f"flagfile {file} includes itself")
    texts = read_arguments(words, (*within, file.resolve()))
    for text in texts.values():
        if isinstance(text, Located) and text.siblings is None:
            text.siblings = dict(texts)
    return texts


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
        if kind in (str, Names):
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
    numerator, slash, denominator = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text).partition("/")
    value = float(Fraction(float(numerator)) / Fraction(float(denominator) if slash else 1))
    return int(value) if value.is_integer() else value


def _define(settings: Settings) -> flags.FlagValues:
    values = flags.FlagValues()
    for name, declared in settings.accepted().items():
        flags.DEFINE(
            _Parser(declared),
            name,
            declared.value,
            declared.rule.meaning,
            values,
            flags.ArgumentSerializer(),
            module_name="The experiment's flags",
        )
    return values


def describe(settings: Settings) -> str:
    """The flags of `settings`, for `--help`."""
    return _define(settings).get_help(include_special_flags=False)


def apply(settings: S, texts: dict[str, str], training: bool = True) -> S:
    """Returns `settings` with the flags applied, as `Settings.updated` applies values."""
    with _locating_setting(texts):
        settings = settings.chosen(texts)
    values, declared = _define(settings), settings.accepted()
    given = {}
    for name, text in texts.items():
        with locating(text):
            if name not in declared:
                raise InputError(f"this experiment has no flag --{name}; {_hint(name, declared)}")
            try:
                values[name].parse(str(text))
            except flags.Error as error:
                raise InputError(str(error)) from None
        value = values[name].value
        if declared[name].rule.path and value and os.path.exists(os.path.expanduser(value)):
            value = str(Path(value).expanduser().absolute())
        given[name] = value
    with _locating_setting(texts):
        return settings.updated(given, training)


def refuse_unused(settings: Settings, texts: dict[str, str], training: bool = True) -> None:
    """Refuses a flag that has no effect under `settings`, to which the flags have been applied.

    A flagfile's flag may lose its effect through later flags, as when they choose other attacks.
    It is refused only if it has none under its own file's flags either.
    """
    ignored = settings.ignored(training)
    for name, text in texts.items():
        if name in ignored and text and not _is_used_in_own_file(name, text, settings):
            with locating(text):
                refuse_ignored(ignored, [name], "--")


def _is_used_in_own_file(name: str, text: str, settings: Settings) -> bool:
    if not isinstance(text, Located) or text.siblings is None:
        return False
    known = {key: value for key, value in text.siblings.items() if key in settings.accepted()}
    try:
        return name not in apply(type(settings)(), known).ignored()
    except InputError:  # The file is not complete without the later flags.
        return True


@contextlib.contextmanager
def _locating_setting(texts: dict[str, str]) -> Iterator[None]:
    """Names the line of a setting that is refused within. Such a message begins with its name."""
    try:
        yield
    except InputError as error:
        name = str(error).partition(" ")[0].lstrip("-")
        raise InputError(locate(texts.get(name, ""), error)) from None


def _hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(
        name,
        [*known, "workdir", "flagfile", "preset", "experiment", "dry_run", "array", "hosts"],
        n=1,
    )
    return f"did you mean --{close[0]}?" if close else "see --help"
