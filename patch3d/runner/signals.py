"""Ctrl-C and SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def handling(handler: Callable[..., None], *signals: signal.Signals) -> Iterator[None]:
    """Sets a handler for a while. Only the main thread gets signals, or may set one."""
    handled = signals if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in handled}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def interrupt(number: int, frame: Any = None) -> None:
    """A handler that treats any signal as Ctrl-C, and keeps its number for the exit status."""
    raise KeyboardInterrupt(number)
