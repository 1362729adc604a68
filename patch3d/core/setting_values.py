"""The kinds of value that a setting may hold, and the checks on them."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from patch3d.core.errors import InputError

Range = tuple[float, float]
Numbers = tuple[float, ...]
Names = tuple[str, ...]
"""A list of words. It may be given as text with commas between them."""

ClassChoice = str | int
"""A class's name or index. An index stays an integer, as text is a name if classes are numbered."""


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it takes.

    Attributes:
        help: One sentence for `--help`.
        low, high: Inclusive limits.
        choices: The allowed values, if they are few. It may be a registry of them.
        evaluation: It can be changed when a finished run is evaluated again.
        path: It may name a file, which a run then records by its absolute path.
        describes: The setting that it is about. When that one changes, a saved value lapses.
        own_name: Its flag, if that is not its field's name. Unless that flag is given, it
            follows the flag that has its field's name, as `--train_epsilon` follows `--epsilon`.
    """

    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: Collection[str] = ()
    evaluation: bool = False
    path: bool = False
    describes: str | None = None
    own_name: str | None = None

    @property
    def meaning(self) -> str:
        """The help, with any choices."""
        return f"{self.help} One of {', '.join(self.choices)}." if self.choices else self.help


class Declared(typing.NamedTuple):
    """One setting of a group, with its present value."""

    field: str
    kind: Any  # int, float, str, ClassChoice, Range, Numbers or Names
    optional: bool
    rule: Rule
    value: Any

    @property
    def name(self) -> str:
        """Its name as a flag, and in a run's record."""
        return self.rule.own_name or self.field


def checked_value(declared: Declared) -> Any:
    """The setting's value in its plain form, or an error that says what it should be."""
    name, kind, optional, rule, value = declared
    if value is None and optional:
        return None
    if kind == ClassChoice:
        kind = str if isinstance(value, str) else int
    if kind is str:
        return _text(name, value, rule)
    if kind in (int, float):
        return _number(name, value, kind, rule)
    if kind == Names:
        return _names(name, value)
    if kind == Numbers:
        return tuple(_number(name, item, float, rule) for item in np.atleast_1d(value))
    return _range(name, value, rule)


def _text(name: str, value: Any, rule: Rule) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or (rule.choices and text not in rule.choices):
        wanted = f"one of {', '.join(rule.choices)}" if rule.choices else "a value"
        raise InputError(f"{name} is {text!r}; give {wanted}")
    return text


def _range(name: str, value: Any, rule: Rule) -> Range:
    ends = (value, value) if isinstance(value, numbers.Real) else tuple(value)
    if len(ends) != 2:
        raise InputError(f"{name} is {value!r}; give the two ends of a range")
    low, high = (_number(name, end, float, rule) for end in ends)
    if low > high:
        raise InputError(
            f"{name} range ({low:g}, {high:g}) is reversed; "
            f"give the smaller end first, as in {high:g},{low:g}"
        )
    return low, high


def _names(name: str, value: Any) -> Names:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    words = value if is_list else str(value).split(",")
    names = tuple(str(word).strip() for word in words if str(word).strip())
    if value is None or not names:
        raise InputError(f"{name} is {value!r}; give one or more names, separated by commas")
    return names


def _number(name: str, value: Any, kind: type, rule: Rule) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or kind(value) != value:
        raise InputError(
            f"{name} is {value!r}; give a {'whole' if kind is int else 'finite'} number"
        )
    if not rule.low <= float(value) <= rule.high:
        raise InputError(f"{name} is {value}; give a value from {rule.low} to {rule.high}")
    return kind(value)
