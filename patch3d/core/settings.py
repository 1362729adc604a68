"""Settings: frozen dataclasses that check themselves, and from which flags derive."""

import dataclasses
import functools
import math
import numbers
import operator
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.names import hint

Range = tuple[float, float]
Numbers = tuple[float, ...]
Names = tuple[str, ...]
"""A list of words. It may be given as text with commas between them."""

ClassChoice = str | int
"""A class's name or index. An index stays an integer, as text is a name if classes are numbered."""

CODE = "python:"  # Begins a value that names code to run.


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a setting means and which values it takes.

    Attributes:
        help: One sentence for `--help`.
        low, high: Inclusive limits.
        choices: The allowed values, if they are few.
        evaluation: It can be changed when a finished run is evaluated again.
        path: It may name a file, which a run then records by its absolute path.
        describes: The setting that it is about. When that one changes, a saved value lapses.
        own_name: Its flag, if that is not its field's name. Unless that flag is given, it
            follows the flag that has its field's name, as `--train_epsilon` follows `--epsilon`.
    """

    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    evaluation: bool = False
    path: bool = False
    describes: str | None = None
    own_name: str | None = None

    @property
    def meaning(self) -> str:
        """The help, with any choices."""
        return f"{self.help} One of {', '.join(self.choices)}." if self.choices else self.help


def setting(default: Any, help: str, *limits: Any, **rule: Any) -> Any:
    """Declares a field of `Settings`; the other arguments are `Rule`'s."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, *limits, **rule)})


def option(default: Any, help: str, *limits: Any, **rule: Any) -> Any:
    """A `setting` that can be changed when a finished run is evaluated again."""
    return setting(default, help, *limits, evaluation=True, **rule)


def variant(default: "Settings", help: str, kinds: Mapping[str, type["Settings"]]) -> Any:
    """Declares a group whose class is itself a setting, named as the field is."""
    rule = Rule(help, choices=tuple(kinds))
    return dataclasses.field(default=default, metadata={"choice": rule, "kinds": kinds})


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


@dataclasses.dataclass(frozen=True)
class Settings:
    """Fields are `setting`s, or further `Settings` whose names join the same flat namespace.

    Each name is declared by one group, which owns its value.

    Attributes:
        training_only: The group says how a model is trained, so a later evaluation neither
            uses it nor changes it.
    """

    training_only: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for declared in self._own():
            object.__setattr__(self, declared.field, _checked(declared))

    def _own(self) -> Iterator[Declared]:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            if "rule" in field.metadata:
                kind, optional = _without_none(hints[field.name])
                value = getattr(self, field.name)
                yield Declared(field.name, kind, optional, field.metadata["rule"], value)

    def _groups(self) -> dict[str, "Settings"]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Settings)}

    def _variants(self) -> list[dataclasses.Field]:
        return [field for field in dataclasses.fields(self) if "kinds" in field.metadata]

    def chosen(self, values: Mapping[str, Any]) -> Self:
        """A copy with the variants that `values` names, or gives, and so with their settings."""
        changes = {name: group.chosen(values) for name, group in self._groups().items()}
        for field in self._variants():
            value, kinds = values.get(field.name), field.metadata["kinds"]
            if isinstance(value, Settings):
                changes[field.name] = value
            elif field.name in values:
                kind = kinds[_checked(self.declared()[field.name]._replace(value=value))]
                if type(changes[field.name]) is not kind:
                    changes[field.name] = kind()
        return dataclasses.replace(self, **changes)

    def declared(self) -> dict[str, Declared]:
        """Every setting by name, nested ones included."""
        by_name = {declared.name: declared for declared in self._own()}
        for field in self._variants():
            names = {kind: name for name, kind in field.metadata["kinds"].items()}
            kind = type(getattr(self, field.name))
            choice = names.get(kind, kind.__name__)
            by_name[field.name] = Declared(field.name, str, False, field.metadata["choice"], choice)
        for group in self._groups().values():
            nested = group.declared()
            if twice := by_name.keys() & nested.keys():
                raise TypeError(f"{type(self).__name__} declares {min(twice)} in two groups")
            by_name |= nested
        return by_name

    def accepted(self) -> dict[str, Declared]:
        """Every name that `updated` takes: those that are declared, and those that are followed."""
        declared = self.declared()
        return {each.field: each for each in declared.values()} | declared

    def values(self) -> dict[str, Any]:
        """Every setting's value by name, nested ones included."""
        return {name: declared.value for name, declared in self.declared().items()}

    def recorded(self) -> dict[str, Any]:
        """`values` as a run stores them, which is with lists of words as they are typed."""
        return {
            name: ",".join(each.value) if each.kind == Names and each.value else each.value
            for name, each in self.declared().items()
        }

    def updated(self, values: Mapping[str, Any], training: bool = True) -> Self:
        """A copy with `values` set, wherever they are nested.

        If `training` is false, the groups that are `training_only` stay as they are.
        """
        self = self.chosen(values)
        accepted = self.accepted()
        if unknown := values.keys() - accepted.keys():
            raise InputError(f"unknown setting {min(unknown)!r}; {hint(min(unknown), accepted)}")
        changes = self._own_changes(values)
        for name, group in self._groups().items():
            if training or not group.training_only:
                nested = {key: values[key] for key in group.accepted() if key in values}
                changes[name] = group.updated(nested, training)
        return dataclasses.replace(self, **changes)

    def _own_changes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The new values of this group's own fields."""
        own = list(self._own())
        followed = {each.field: values[each.field] for each in own if each.field in values}
        named = {each.field: values[each.name] for each in own if each.name in values}
        changes = followed | named
        for each in own:
            subject = each.rule.describes
            if subject not in changes or each.field in named:
                continue
            # Its value was meant for the subject as it was, or as the followed flags give it.
            old_subject = getattr(self, subject)
            if changes[subject] != followed.get(subject, old_subject):
                changes.pop(each.field, None)
            if changes[subject] != old_subject:
                changes.setdefault(each.field, None)
        return changes

    def with_keywords(
        self,
        keywords: Mapping[str, Any],
        also_unused: Callable[[Self], Mapping[str, str]] = lambda settings: {},
    ) -> Self:
        """As `updated`, for a caller's keywords: one that would have no effect is an error.

        Args:
            keywords: The new values by name. One that is None is not checked for its effect.
            also_unused: Gives what the caller will ignore of the new settings, as `unused` does.
        """
        settings = self.updated(keywords)
        given = [name for name, value in keywords.items() if value is not None]
        refuse_ignored({**settings.ignored(), **also_unused(settings)}, given)
        return settings

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The values to give today, to get what a run of format 1 got from its `stored` settings.

        A group whose defaults have changed since then overrides this.
        """
        implied: dict[str, Any] = {}
        for group in self._groups().values():
            implied |= group.implied_by_format_1(stored)
        return implied

    def unused(self) -> dict[str, str]:
        """The settings, of this group or a nested one, that its other values leave without effect.

        Each name maps to the reason, as in "no sticker attack runs". Subclasses override this.
        """
        return {}

    def ignored(self, training: bool = True) -> dict[str, str]:
        """The settings that are `unused` by every group that declares them, with the reasons.

        If `training` is false, nothing will be trained, so a use in training does not count.
        """
        reasons: dict[str, str] = {}
        used = {declared.name for declared in self._own()}
        values = self.values()
        for group in self._groups().values():
            if training or not group.training_only:
                nested = group.ignored(training)
                for name, declared in group.declared().items():
                    if name not in nested:
                        used.add(name)
                        if values.get(declared.field) == declared.value:  # It may have followed.
                            used.add(declared.field)
            else:
                nested = dict.fromkeys(group.declared(), "the model is trained already")
            reasons = nested | reasons
        return {
            name: reason for name, reason in reasons.items() if name not in used
        } | self.unused()


def refuse_ignored(ignored: Mapping[str, str], given: Iterable[str], prefix: str = "") -> None:
    """Raises an error for the first of the `given` names that is among the `ignored`."""
    for name in given:
        if name in ignored:
            raise InputError(f"{prefix}{name} has no effect, as {ignored[name]}; leave it out")


def _without_none(annotation: Any) -> tuple[Any, bool]:
    """An annotation's type apart from None, and whether it admits None."""
    options = typing.get_args(annotation)
    if type(None) not in options:
        return annotation, False
    others = [kind for kind in options if kind is not type(None)]
    return functools.reduce(operator.or_, others), True


def _checked(declared: Declared) -> Any:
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
