"""Telling a user's mistake from a fault in this package."""


class InputError(ValueError):
    """A setting, file or model that cannot be used. Its message names the cause and the remedy.

    The command line prints the message alone. Any other exception keeps its traceback.
    """


def input_problem(error: BaseException) -> str | None:
    """The message for an error that the user can put right, or None for any other."""
    return str(error) if isinstance(error, InputError | OSError) else None
