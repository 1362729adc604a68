"""The command line's entry point, for any set of experiments: exit statuses and errors."""

import signal
import sys
import traceback
import uuid
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import jax
from absl import app, logging
from absl import flags as absl_flags

from patch3d.core.errors import InputError, input_problem, one_line
from patch3d.core.stopping import stopping_host_calls
from patch3d.runner import commands
from patch3d.runner.arguments import Command, parse_command
from patch3d.runner.catalogue import Experiments
from patch3d.runner.jobs import FinishedElsewhere
from patch3d.runner.launch import cache_compilations, opened
from patch3d.runner.signals import handling, interrupt
from patch3d.runner.usage import usage

# The exit statuses. That of a process stopped by a signal is the signal's number above the last.
_DONE = 0
_GATE_NOT_MET = 1
_BAD_INPUT = 2
_INTERNAL_ERROR = 3
_SIGNALLED = 128


def run_program(experiments: Experiments, arguments: Sequence[str]) -> NoReturn:
    """Runs as `main` does, but as an absl program, and exits.

    So absl's flags for logging, profiling and debugging work, and so do JAX's.
    """

    def parse(argv: list[str]) -> Command:
        # absl would raise its default to INFO, at which Orbax reports every step of every save.
        logging.set_verbosity(logging.WARNING)
        try:
            return parse_command(argv[1:])
        except (InputError, OSError) as error:
            sys.exit(_report(error))

    jax.config.config_with_absl()
    app.run(partial(_exit_status, experiments), [sys.argv[0], *arguments], flags_parser=parse)


def main(experiments: Experiments, arguments: Sequence[str]) -> int:
    """Runs `train` or `eval`, as the first argument says, and returns the exit status."""
    try:
        command = parse_command(arguments)
    except (InputError, OSError) as error:
        return _report(error)
    return _exit_status(experiments, command)


def _exit_status(experiments: Experiments, command: Command) -> int:
    try:
        failure = _execute(experiments, command)
    except FinishedElsewhere:
        print("Another task has finished this run.")
        return _DONE
    except SystemExit as stop:  # The status of a user's sys.exit(1) would read as the gate's.
        return _report(InputError(f"the model's code called sys.exit({stop.code!r}); remove that"))
    except KeyboardInterrupt as stop:
        print("interrupted; the same command resumes from the last checkpoint", file=sys.stderr)
        return _SIGNALLED + (stop.args[0] if stop.args else signal.SIGINT)
    except Exception as error:
        if absl_flags.FLAGS.pdb_post_mortem and sys.stdout.isatty():  # absl opens the debugger.
            raise
        return _report(error)
    if failure:
        print(f"failed: {failure}", file=sys.stderr)
        return _GATE_NOT_MET
    return _DONE


def _execute(experiments: Experiments, command: Command) -> str | None:
    """Carries out the command. Returns why a threshold that the user set was not met, if so."""
    if command.wants_help:
        print(usage(experiments, command))
        return None
    workdir = command.options.workdir
    if not workdir and (command.options.dry_run or command.options.only_check_args):
        workdir = f"dry-run-{uuid.uuid4()}"  # A folder that does not exist, and is never made.
    if not workdir:
        raise InputError("--workdir is missing; give the run's folder, as in --workdir=runs/a")
    if command.launch.array and command.verb != "train":
        raise InputError("--array is for train.py, whose tasks also share the evaluation")
    cache_compilations()
    with (
        opened(workdir, command.launch) as run,
        handling(interrupt, signal.SIGTERM),
        stopping_host_calls(interrupt),
    ):
        carry_out = commands.train if command.verb == "train" else commands.evaluate
        return carry_out(experiments, run, command)


def _report(error: Exception) -> int:
    """Prints a message for bad input, or a traceback for a fault. Returns the exit status."""
    if problem := _memory_problem(error) or input_problem(error):
        print(f"error: {problem}", file=sys.stderr)
        return _BAD_INPUT
    traceback.print_exception(error)
    print("internal error: this is a fault in the package, not in the input", file=sys.stderr)
    return _INTERNAL_ERROR


def _memory_problem(error: Exception) -> str | None:
    exhausted = isinstance(error, jax.errors.JaxRuntimeError) and (
        "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    )
    if not exhausted and not isinstance(error, MemoryError):
        return None
    return (
        f"the work does not fit in memory ({one_line(error)}); free some and repeat the command, "
        "or give a smaller --batch_size or fewer images in a new --workdir"
    )
