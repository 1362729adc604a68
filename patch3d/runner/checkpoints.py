"""Advancing a training state with checkpoints, progress and TensorBoard curves."""

import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core.errors import InputError, one_line
from patch3d.core.sharding import max_over_hosts, replicate
from patch3d.data.files import copy_file
from patch3d.runner.progress import progress_bar
from patch3d.runner.signals import handling, interrupt

CHECKPOINT_SECONDS = 30.0
_CHUNK_SECONDS = 4.0  # Each call to the device has a fixed cost; progress shows between calls.
_CHUNK_GROWTH = 8  # A call has at most this many times the steps of the one before.
_CURVE_POINTS = 2000


class Checkpoints:
    """The saved states of a run's trainings, each of which has a name."""

    def __init__(self, run_folder: Path, trash: Path) -> None:
        self._run_folder = run_folder
        self._trash = trash

    def train[State](
        self, name: str, state: State, advance: Callable[[State, int], State], steps: int
    ) -> State:
        """Advances `state` until `state.step == steps`, from the last checkpoint if any."""
        return advance_saving(self._run_folder, name, state, advance, steps)

    def discard(self, name: str) -> None:
        """Deletes a training's checkpoints, once its result is kept in another form."""
        kept = self._run_folder / "checkpoints" / name
        if kept.exists():
            # Moved first, so that no half of one remains.
            doomed = self._trash / f"discarded-{name.replace('/', '-')}"
            shutil.rmtree(doomed, ignore_errors=True)
            self._trash.mkdir(exist_ok=True)
            shutil.rmtree(kept.rename(doomed))


def advance_saving[State](
    folder: Path, name: str, state: State, advance: Callable[[State, int], State], steps: int
) -> State:
    """Advances `state`, which has `losses`, to `steps`, from the last checkpoint if any.

    SIGTERM and Ctrl-C take effect after the next save, and a second one at once.
    """
    signals_received: list[int] = []

    def defer(number: int, frame: Any) -> None:
        signals_received.append(number)
        if len(signals_received) > 1:
            interrupt(number)

    with _manager(folder / "checkpoints" / name) as manager:
        step = saved_step = manager.latest_step() or 0
        if step:
            state = _restored(manager, step, state)
        state = replicate(state)
        chunk = 1  # The steps in one call to the device.
        saved_at = time.monotonic()
        stop_signal = 0.0  # The signal that any host has received.
        with (
            progress_bar(name, steps, "step", step) as bar,
            handling(defer, signal.SIGINT, signal.SIGTERM),
        ):
            while step < steps and not stop_signal:
                chunk = min(chunk, steps - step)
                began = time.monotonic()
                state = jax.block_until_ready(advance(state, chunk))
                now = time.monotonic()
                step += chunk
                chunk_seconds, unsaved_seconds, stop_signal = max_over_hosts(
                    now - began, now - saved_at, max(signals_received, default=0)
                )
                _check_finite(state, step, saved_step)
                bar.update(chunk)
                if stop_signal or step == steps or unsaved_seconds >= CHECKPOINT_SECONDS:
                    _save(manager, step, state, folder)
                    _log_losses(folder / "tensorboard" / name, state, saved_step, step)
                    saved_step = step
                    saved_at = now
                fitting = int(chunk * _CHUNK_SECONDS / chunk_seconds)
                chunk = max(1, min(_CHUNK_GROWTH * chunk, fitting))
    if stop_signal or signals_received:
        interrupt(int(stop_signal or signals_received[0]))
    return state


def _manager(folder: Path) -> Any:
    """An Orbax manager that waits for no other process, as each has a folder of its own."""
    import orbax.checkpoint as ocp  # Slow to import, and not needed to evaluate.

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(process, {process}, f"process{process}")
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=alone,
    )
    folder.mkdir(parents=True, exist_ok=True)
    return ocp.CheckpointManager(folder, options=options)


def _check_finite(state: Any, step: int, saved_step: int) -> None:
    if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        return
    kept = f"the checkpoint of step {saved_step} is kept" if saved_step else "nothing was saved"
    raise InputError(
        f"training diverged before step {step}, and {kept}; "
        "lower --learning_rate in a new --workdir"
    )


def _save(manager: Any, step: int, state: Any, run_folder: Path) -> None:
    import orbax.checkpoint as ocp

    try:
        manager.save(step, args=ocp.args.StandardSave(jax.device_get(state)), force=True)
    except (OSError, ValueError) as error:
        raise OSError(
            f"cannot write a checkpoint in {run_folder} ({one_line(error)}); "
            "make room, and the same command resumes"
        ) from None


def _restored[State](manager: Any, step: int, like: State) -> State:
    """The state of a checkpoint. It passes through the host, so any devices can take it."""
    import orbax.checkpoint as ocp

    try:
        restored = manager.restore(step, args=ocp.args.StandardRestore(jax.device_get(like)))
    except Exception as error:  # Orbax and TensorStore raise all kinds, plain Exception among them.
        raise InputError(
            f"the checkpoint {manager.directory / str(step)} cannot be read ({one_line(error)}); "
            "delete that folder, and the same command resumes from an earlier one or from the start"
        ) from None
    return jax.tree.map(jnp.asarray, restored)


def _log_losses(folder: Path, state: Any, first: int, last: int) -> None:
    """One event file for each checkpoint, so that a resumed run logs no step twice."""
    from tensorboardX import SummaryWriter  # Slow to import, and not needed to evaluate.

    losses = np.asarray(state.losses).reshape(-1, state.losses.shape[-1]).mean(0)
    span = len(losses) // _CURVE_POINTS + 1
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for start in range(first, last, span):
                end = min(start + span, last)
                writer.add_scalar("loss", losses[start:end].mean(), end)
        (events,) = Path(scratch).iterdir()
        folder.mkdir(parents=True, exist_ok=True)
        # The writer's own name for the file holds the time and the machine's name.
        copy_file(events, folder / f"events.out.tfevents.{last:09}")
