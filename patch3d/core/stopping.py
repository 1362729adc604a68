"""Letting a signal end a compiled program that calls the host.

Python runs a signal's handler on the main thread, which may be waiting within the program until
it ends, minutes later. But it notes the signal at once on a socket, which any thread can read.
"""

import contextlib
import dataclasses
import signal
import socket
import threading
from collections.abc import Callable, Iterator


@dataclasses.dataclass
class _Watch:
    notes: socket.socket
    handler: Callable[..., None]
    received: int | None = None

    def stopping_signal(self) -> int | None:
        """A signal whose handler only defers it, as training's does, is passed over."""
        with contextlib.suppress(BlockingIOError):
            for number in self.notes.recv(1024):
                if signal.getsignal(number) in (self.handler, signal.default_int_handler):
                    self.received = number
        return self.received


_watches: list[_Watch] = []


@contextlib.contextmanager
def stopping_host_calls(handler: Callable[..., None]) -> Iterator[None]:
    """Meanwhile, Ctrl-C or a signal with this handler ends a program at its next host call.

    What comes out is then `KeyboardInterrupt(number)`, and not the program's error.
    """
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    notes, writer = socket.socketpair()
    with notes, writer:
        notes.setblocking(False)
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        watch = _Watch(notes, handler)
        _watches.append(watch)
        try:
            yield
        except Exception:
            if (number := watch.stopping_signal()) is None:
                raise
            raise KeyboardInterrupt(number) from None
        finally:
            _watches.remove(watch)
            signal.set_wakeup_fd(previous)


def raise_if_stopped() -> None:
    """For host calls, on any thread."""
    if any(watch.stopping_signal() for watch in _watches):
        raise InterruptedError("a signal has stopped the program")
