"""An experiment's flags: defining them for absl from its settings, and applying their values."""

import contextlib
import difflib
import os
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from absl import flags

from patch3d.core.errors import InputError
from patch3d.core.setting_values import ClassChoice, Declared, Names
from patch3d.core.settings import Settings, refuse_ignored
from patch3d.runner.arguments import FlagTexts, command_flags
from patch3d.runner.flagfiles import Located, locate, locating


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
        if kind in (str, ClassChoice, Names):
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
    """A decimal number or a fraction, as an integer if it is whole."""
    plain = re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text)
    numerator, slash, denominator = plain.partition("/")
    value = float(Fraction(float(numerator)) / Fraction(float(denominator) if slash else 1))
    return int(value) if value.is_integer() else value


def define(settings: Settings) -> flags.FlagValues:
    """One absl flag for each of the settings, whose default is the setting's present value."""
    defined = flags.FlagValues()
    for name, declared in settings.accepted().items():
        flags.DEFINE(
            _Parser(declared),
            name,
            default=declared.value,
            help=declared.rule.meaning,
            flag_values=defined,
            serializer=flags.ArgumentSerializer(),
            module_name="The experiment's flags",
        )
    return defined


def apply[S: Settings](settings: S, texts: FlagTexts, training: bool = True) -> S:
    """Returns `settings` with the flags applied, as `Settings.updated` applies values."""
    with _locating_setting(texts):
        settings = settings.chosen(texts)
    defined = define(settings)
    accepted = settings.accepted()
    values = {}
    for name, text in texts.items():
        with locating(text):
            if name not in accepted:
                raise InputError(f"this experiment has no flag --{name}; {_hint(name, accepted)}")
            try:
                defined[name].parse(str(text))
            except flags.Error as error:
                raise InputError(str(error)) from None
        value = defined[name].value
        if accepted[name].rule.path and value and os.path.exists(os.path.expanduser(value)):
            value = str(Path(value).expanduser().absolute())
        values[name] = value
    with _locating_setting(texts):
        return settings.updated(values, training)


def refuse_unused(settings: Settings, texts: FlagTexts, training: bool = True) -> None:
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
def _locating_setting(texts: FlagTexts) -> Iterator[None]:
    """Names the line of a setting that is refused within. Such a message begins with its name."""
    try:
        yield
    except InputError as error:
        name = str(error).partition(" ")[0].lstrip("-")
        raise InputError(locate(texts.get(name, ""), error)) from None


def _hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, [*known, *command_flags()], n=1)
    return f"did you mean --{close[0]}?" if close else "see --help"
