"""Several trainings of one shape, such as seeds and candidates, as one."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from artifact_design.training.trainer import Trainer, TrainState
from patch3d.core.batching import device_memory
from patch3d.core.sharding import max_over_hosts

_MOST_TOGETHER = 25  # On an accelerator, which one small model cannot fill.
_MEMORY_SHARE = 0.6  # The rest is for fragmentation, convolutions' workspace and other arrays.

Fit = Callable[[str, Any, Callable[[Any, int], Any], int], Any]
"""Takes a name, a state, a way to advance it and the steps, as `Checkpoints.train` does.

Advancing a state may use it up.
"""


def fit_in_memory(name: str, state: Any, advance: Callable[[Any, int], Any], steps: int) -> Any:
    """The `Fit` that keeps no checkpoints."""
    return advance(state, steps)


def group_size(trainer: Trainer) -> int:
    """How many models like this one to train at once, given the device's memory.

    On a CPU one model already fills the cores, and a batch of them only leaves the cache.
    """
    if jax.default_backend() == "cpu":
        return 1
    # The share of a device's memory that one model takes, on the host that has the least.
    (share_of_one,) = max_over_hosts(training_bytes(trainer) / device_memory())
    if share_of_one * _MOST_TOGETHER <= _MEMORY_SHARE:
        return _MOST_TOGETHER
    return max(1, int(_MEMORY_SHARE / share_of_one))


def training_bytes(trainer: Trainer) -> int:
    """The memory that one model's training takes on each device, by the compiler's own plan."""
    program = jax.jit(Trainer.advance).lower(trainer, jax.eval_shape(trainer.start), 1).compile()
    plan: Any = program.memory_analysis()
    return plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes


def train_together(name: str, trainers: Sequence[Trainer], fit: Fit) -> list[TrainState]:
    """The final states of trainers that differ only in their keys and their sources' values."""
    first = trainers[0]
    if len(trainers) == 1:
        return [fit(name, first.start(), first.advance, first.steps)]
    starts = _stacked([trainer.start() for trainer in trainers])
    starts = dataclasses.replace(starts, step=starts.step[0])
    final = fit(name, starts, partial(_advance, _stacked(trainers)), first.steps)
    return [_one_state(final, index) for index in range(len(trainers))]


def _one_state(states: TrainState, index: int) -> TrainState:
    """One model's state. The step number, which has no leading axis, is that of all."""
    return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim else leaf, states)


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


@jax.jit(donate_argnames="states")
def _advance(trainers: Trainer, states: TrainState, steps: Any) -> TrainState:
    """The new states take the memory of `states`, which cannot be used again."""
    # A shared step number keeps each branch on it a branch; a batched one would run both sides.
    axes = jax.tree.map(lambda leaf: 0 if leaf.ndim else None, states)
    advance_all = jax.vmap(Trainer.advance, in_axes=(0, axes, None), out_axes=axes)
    return advance_all(trainers, states, steps)
