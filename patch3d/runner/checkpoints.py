"""Advancing a training state with checkpoints, progress and TensorBoard curves."""

import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.sharding import max_over_hosts, replicate
from patch3d.data.files import copy_file
from patch3d.runner.progress import progress_bar
from patch3d.runner.signals import handling, interrupt

CHECKPOINT_SECONDS = 30.0
_CHUNK_SECONDS = 4.0  # Each call to the device has a fixed cost; progress shows between calls.
_CURVE_POINTS = 2000

State = TypeVar("State")


class Checkpoints:
    """The saved states of a run's trainings, each of which has a name."""

    def __init__(self, run_folder: Path, trash: Path) -> None:
        self._run_folder = run_folder
        self._trash = trash

    def train(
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


def advance_saving(
    folder: Path, name: str, state: State, advance: Callable[[State, int], State], steps: int
) -> State:
    """Advances `state`, which has `losses`, to `steps`, from the last checkpoint if any.

    SIGTERM and Ctrl-C take effect after the next save, and a second one at once.
    """
    import orbax.checkpoint as ocp  # Slow to import, and not needed to evaluate.

    received: list[int] = []

    def defer(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) > 1:
            interrupt(number)

    own = jax.process_index()  # Each process has a folder of its own, and waits for no other.
    alone = ocp.options.MultiprocessingOptions(own, {own}, f"process{own}")
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=alone,
    )
    (folder / "checkpoints" / name).mkdir(parents=True, exist_ok=True)
    with ocp.CheckpointManager(folder / "checkpoints" / name, options=options) as manager:
        done = saved = manager.latest_step() or 0
        if done:
            state = _restored(manager, done, state)
        state, chunk, saved_at, stop = replicate(state), 1, time.monotonic(), 0.0
        with (
            progress_bar(name, steps, "step", done) as bar,
            handling(defer, signal.SIGINT, signal.SIGTERM),
        ):
            while done < steps and not stop:
                chunk, began = min(chunk, steps - done), time.monotonic()
                state = jax.block_until_ready(advance(state, chunk))
                done, now = done + chunk, time.monotonic()
                took, unsaved, stop = max_over_hosts(
                    now - began, now - saved_at, max(received, default=0)
                )
                if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
                    kept = (
                        f"the checkpoint of step {saved} is kept" if saved else "nothing was saved"
                    )
                    raise InputError(
                        f"training diverged before step {done}, and {kept}; "
                        "lower --learning_rate in a new --workdir"
                    )
                bar.update(chunk)
                if stop or done == steps or unsaved >= CHECKPOINT_SECONDS:
                    try:
                        manager.save(
                            done, args=ocp.args.StandardSave(jax.device_get(state)), force=True
                        )
                    except (OSError, ValueError) as error:
                        raise OSError(
                            f"cannot write a checkpoint in {folder} ({str(error)[:200]}); "
                            "make room, and the same command resumes"
                        ) from None
                    _log_losses(folder / "tensorboard" / name, state, saved, done)
                    saved, saved_at = done, now
                chunk = max(1, min(8 * chunk, int(chunk * _CHUNK_SECONDS / took)))
    if stop or received:
        interrupt(int(stop or received[0]))
    return state


def _restored(manager: Any, step: int, like: State) -> State:
    """The state of a checkpoint. It passes through the host, so any devices can take it."""
    import orbax.checkpoint as ocp

    try:
        restored = manager.restore(step, args=ocp.args.StandardRestore(jax.device_get(like)))
    except Exception as error:  # Orbax and TensorStore raise all kinds, plain Exception among them.
        cause = " ".join(str(error).split())[:120]
        raise InputError(
            f"the checkpoint {manager.directory / str(step)} cannot be read ({cause}); delete "
            "that folder, and the same command resumes from an earlier one or from the start"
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
