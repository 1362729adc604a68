"""Settings: frozen dataclasses that check themselves, and from which flags derive."""

import dataclasses
import functools
import operator
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from patch3d.core.errors import InputError
from patch3d.core.names import hint
from patch3d.core.setting_values import Declared, Names, Rule, checked_value

CODE = "python:"  # Begins a value that names code to run.


def setting(default: Any, help: str, *limits: Any, **rule: Any) -> Any:
    """Declares a field of `Settings`; the other arguments are `Rule`'s."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, *limits, **rule)})


def option(default: Any, help: str, *limits: Any, **rule: Any) -> Any:
    """A `setting` that can be changed when a finished run is evaluated again."""
    return setting(default, help, *limits, evaluation=True, **rule)


def variant(default: "Settings", help: str, kinds: Mapping[str, type["Settings"]]) -> Any:
    """Declares a group whose class is itself a setting, named as the field is."""
    rule = Rule(help, choices=kinds)
    return dataclasses.field(default=default, metadata={"choice": rule, "kinds": kinds})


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
            object.__setattr__(self, declared.field, checked_value(declared))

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
                kind = kinds[checked_value(self.declared()[field.name]._replace(value=value))]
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
        return {entry.field: entry for entry in declared.values()} | declared

    def values(self) -> dict[str, Any]:
        """Every setting's value by name, nested ones included."""
        return {name: declared.value for name, declared in self.declared().items()}

    def recorded(self) -> dict[str, Any]:
        """`values` as a run stores them, which is with lists of words as they are typed."""
        return {
            name: ",".join(entry.value) if entry.kind == Names and entry.value else entry.value
            for name, entry in self.declared().items()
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
        fields = list(self._own())
        followed = {entry.field: values[entry.field] for entry in fields if entry.field in values}
        named = {entry.field: values[entry.name] for entry in fields if entry.name in values}
        changes = followed | named
        for entry in fields:
            subject = entry.rule.describes
            if subject not in changes or entry.field in named:
                continue
            # Its value was meant for the subject as it was, or as the followed flags give it.
            old_subject = getattr(self, subject)
            if changes[subject] != followed.get(subject, old_subject):
                changes.pop(entry.field, None)
            if changes[subject] != old_subject:
                changes.setdefault(entry.field, None)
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
