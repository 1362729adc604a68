"""The ways in which an algorithm lets its caller show progress and save steps."""

from collections.abc import Callable

import numpy as np

Progress = Callable[[int], object]
"""Told how many more units of work are done."""


Arrays = dict[str, np.ndarray]
Memo = Callable[[str, Callable[[], Arrays]], Arrays]
"""Given a name and a computation, returns its result, perhaps from an earlier process."""


def no_memo(name: str, compute: Callable[[], Arrays]) -> Arrays:
    """The `Memo` that keeps nothing."""
    return compute()


def no_progress(done: int) -> None:
    """The `Progress` that shows nothing."""
