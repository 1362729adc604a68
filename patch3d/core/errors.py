"""Telling a user's mistake from a fault in this package."""

import re


class InputError(ValueError):
    """A setting, file or model that cannot be used. Its message names the cause and the remedy.

    The command line prints the message alone. Any other exception keeps its traceback.
    """


def input_problem(error: BaseException) -> str | None:
    """The message for an error that the user can put right, or None for any other."""
    if isinstance(error, InputError | OSError):
        return str(error)
    # An error within a compiled program comes out as JAX's, with only the text of its traceback.
    within_program = re.search(r"[Cc]allback.*\nInputError: ([^\n]+)", str(error), re.DOTALL)
    return within_program[1] if within_program else None


def one_line(error: BaseException) -> str:
    """Another library's error with its type, short enough to quote in a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
