"""Settings: frozen dataclasses that check themselves, and from which flags derive."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.names import hint

Range = tuple[float, float]
Numbers = tuple[float, ...]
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
    """

    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    evaluation: bool = False
    path: bool = False
    describes: str | None = None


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
    name: str
    kind: Any  # int, float, str, Range or Numbers
    optional: bool
    rule: Rule
    value: Any


@dataclasses.dataclass(frozen=True)
class Settings:
    """Fields are `setting`s, or further `Settings` whose names join the same flat namespace.

    Groups that declare the same name share one value.

    Attributes:
        training_only: The group says how a model is trained, so a later evaluation neither
            uses it nor changes it.
    """

    training_only: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for declared in self._own():
            object.__setattr__(self, declared.name, _checked(declared))

    def _own(self) -> Iterator[Declared]:
        hints = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            if "rule" in field.metadata:
                kind, options = hints[field.name], typing.get_args(hints[field.name])
                optional = type(None) in options
                kind = options[0] if optional else kind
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
        found = {declared.name: declared for declared in self._own()}
        for field in self._variants():
            names = {kind: name for name, kind in field.metadata["kinds"].items()}
            kind = type(getattr(self, field.name))
            name = names.get(kind, kind.__name__)
            found[field.name] = Declared(field.name, str, False, field.metadata["choice"], name)
        for group in self._groups().values():
            # Where an evaluation has changed a value that training shares, its own is the one.
            evaluated = {name: found[name] for name in group.training_values() if name in found}
            found |= group.declared() | evaluated
        return found

    def values(self) -> dict[str, Any]:
        return {name: declared.value for name, declared in self.declared().items()}

    def updated(self, values: Mapping[str, Any], training: bool = True) -> Self:
        """A copy with `values` set, wherever they are nested.

        If `training` is false, the groups that are `training_only` stay as they are.
        """
        self = self.chosen(values)
        unknown = values.keys() - self.declared().keys()
        if unknown:
            raise InputError(
                f"unknown setting {min(unknown)!r}; {hint(min(unknown), self.declared())}"
            )
        changes = {d.name: values[d.name] for d in self._own() if d.name in values}
        for name, group in self._groups().items():
            if training or not group.training_only:
                nested = {key: values[key] for key in group.declared() if key in values}
                changes[name] = group.updated(nested, training)
        return dataclasses.replace(self, **changes)

    def with_keywords(
        self,
        keywords: Mapping[str, Any],
        also_unused: Callable[[Self], Mapping[str, str]] = lambda settings: {},
    ) -> Self:
        """As `updated`, for a caller's keywords: one that would have no effect is an error.

        Args:
            keywords: If they are all the `values` of some settings, the defaults among them pass.
            also_unused: Gives what the caller will ignore of the new settings, as `unused` does.
        """
        settings = self.updated(keywords)
        given = [name for name, value in keywords.items() if value is not None]
        if keywords.keys() == settings.declared().keys():
            defaults = self.chosen(keywords).values()
            given = [name for name, value in settings.values().items() if value != defaults[name]]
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

    def training_values(self) -> dict[str, Any]:
        """The values of the groups that are `training_only`."""
        if self.training_only:
            return self.values()
        groups = self._groups().values()
        return {name: value for group in groups for name, value in group.training_values().items()}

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
        for group in self._groups().values():
            if training or not group.training_only:
                nested = group.ignored(training)
                used |= group.declared().keys() - nested.keys()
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


def _checked(declared: Declared) -> Any:
    name, kind, optional, rule, value = declared
    if value is None and optional:
        return None
    if kind is str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str) or not value or (rule.choices and value not in rule.choices):
            wanted = f"one of {', '.join(rule.choices)}" if rule.choices else "a value"
            raise InputError(f"{name} is {value!r}; give {wanted}")
        return value
    if kind in (int, float):
        return _number(name, value, kind, rule)
    if kind == Numbers:
        return tuple(_number(name, item, float, rule) for item in np.atleast_1d(value))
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


def _number(name: str, value: Any, kind: type, rule: Rule) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or kind(value) != value:
        raise InputError(
            f"{name} is {value!r}; give a {'whole' if kind is int else 'finite'} number"
        )
    if not rule.low <= float(value) <= rule.high:
        raise InputError(f"{name} is {value}; give a value from {rule.low} to {rule.high}")
    return kind(value)
