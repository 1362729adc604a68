import os
import resource
import signal
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from patch3d.runner import checkpoints
from patch3d.runner.run import Run


class State(NamedTuple):
    step: Any = 0
    losses: Any = None
    weights: Any = None


def train(folder, disturb=lambda step: 1.0):
    """Returns the final losses, and the step at which this attempt began."""
    starts = []

    def advance(state, steps):
        starts.append(first := int(state.step))
        losses = state.losses.at[first : first + steps].set(
            disturb(first) * np.arange(first, first + steps)
        )
        return state._replace(step=state.step + steps, losses=losses)

    start = State(
        jnp.int32(0), jnp.zeros(20), jnp.asarray(np.random.default_rng(0).random(10**5, "f"))
    )
    return Run(folder).checkpoints.train("model", start, advance, 20).losses.tolist(), starts[0]


def logged(folder):
    events = EventAccumulator(str(folder / "tensorboard/model")).Reload()
    return [(scalar.step, scalar.value) for scalar in events.Scalars("loss")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first_and_every_step_is_logged_once(tmp_path, number):
    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt) as stop:
        train(tmp_path, lambda step: (step == 1 and os.kill(os.getpid(), number)) or 1.0)
    assert (stop.value.args, signal.getsignal(number)) == ((number,), before)
    losses, first = train(tmp_path)
    assert (losses, first > 1) == (list(range(20)), True)
    assert logged(tmp_path) == [(step + 1, step) for step in range(20)]


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ValueError, match=r"diverged.*step 1 is kept"):
        train(tmp_path, lambda step: np.nan if step else 1.0)
    assert train(tmp_path) == (list(range(20)), 1)


def test_a_write_that_finds_no_room_is_one_message_and_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(step):
        if step:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, limits[1]))
        return 1.0

    try:
        with pytest.raises(OSError, match="make room"):
            train(tmp_path, fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert train(tmp_path) == (list(range(20)), 1)
