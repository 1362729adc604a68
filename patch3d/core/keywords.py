"""Showing a function's keyword settings to `help()`."""

import inspect
import textwrap
import typing
from collections.abc import Callable
from typing import Any

from patch3d.core.setting_values import Declared
from patch3d.core.settings import Settings


def lists_settings[Function: Callable[..., Any]](
    *defaults: Settings,
) -> Callable[[Function], Function]:
    """Spells out `**settings: Unpack[Keywords]` in a function's signature and docstring.

    Editors and mypy read the `TypedDict` that `Keywords` names. This gives `help()` and notebooks
    the same keywords, each with its default and its meaning.

    Args:
        defaults: The settings that declare those keywords. Of two that declare one, the first
            counts.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        (keywords,) = typing.get_args(rest.annotation)
        declared: dict[str, Declared] = {}
        for settings in reversed(defaults):
            declared |= settings.accepted()
        parameters = [
            rest.replace(
                name=name,
                kind=inspect.Parameter.KEYWORD_ONLY,
                default=declared[name].value,
                annotation=annotation,
            )
            for name, annotation in typing.get_type_hints(keywords).items()
        ]
        entries = "\n".join(_entry(keyword.name, declared[keyword.name]) for keyword in parameters)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nSettings:\n{entries}"
        function.__signature__ = signature.replace(parameters=named + parameters)  # type: ignore[attr-defined]
        return function

    return decorate


def _entry(name: str, declared: Declared) -> str:
    text = f"{name}: {declared.rule.meaning}"
    return textwrap.fill(text, width=96, initial_indent=" " * 4, subsequent_indent=" " * 8)
