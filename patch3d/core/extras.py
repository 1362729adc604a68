"""Importing the packages of the optional extras."""

import importlib
from typing import Any

from patch3d.core.errors import InputError


def optional(module: str, extra: str, purpose: str) -> Any:
    """Imports `module`, or says that `purpose` needs the `extra` that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}; install this package with its {extra} extra, "
            f'as in pip install ".[{extra}]"'
        ) from None
