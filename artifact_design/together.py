"""Several trainings of one shape, such as seeds and candidates, as one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from artifact_design.training import Trainer, TrainState

_TOGETHER = 25  # On an accelerator, which one small model cannot fill.

Fit = Callable[[str, Any, Callable[[Any, int], Any], int], Any]
"""Takes a name, a state, a way to advance it and the steps; `Run.train` is one that checkpoints."""


def fit_in_memory(name: str, state: Any, advance: Callable[[Any, int], Any], steps: int) -> Any:
    return advance(state, steps)


def group_size() -> int:
    """On a CPU one model already fills the cores, and a batch of them only leaves the cache."""
    return 1 if jax.default_backend() == "cpu" else _TOGETHER


def train_together(name: str, trainers: Sequence[Trainer], fit: Fit) -> list[TrainState]:
    """The final states of trainers that differ only in their keys and their sources' values."""
    if len(trainers) == 1:
        return [fit(name, trainers[0].start(), trainers[0].advance, trainers[0].steps)]
    stacked, starts = (
        jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        for each in (trainers, [trainer.start() for trainer in trainers])
    )
    start = dataclasses.replace(starts, step=starts.step[0])
    final = fit(
        name, start, lambda state, steps: _advance(stacked, state, steps), trainers[0].steps
    )
    return [
        jax.tree.map(lambda leaf, i=i: leaf[i] if leaf.ndim else leaf, final)
        for i in range(len(trainers))
    ]


@jax.jit
def _advance(trainers: Trainer, states: TrainState, steps: int) -> TrainState:
    # A shared step number keeps each branch on it a branch; a batched one would run both sides.
    axes = jax.tree.map(lambda leaf: 0 if leaf.ndim else None, states)
    return jax.vmap(Trainer.advance, (0, axes, None), axes)(trainers, states, steps)
