"""SCORE: TRADES with squared errors between probabilities (Pang et al., 2022)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.defenses.training.base import Batch, passes, victim
from artifact_design.defenses.training.digital import DigitalDefense, ascend
from artifact_design.threats.threat import Example
from patch3d.core.settings import setting
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec


@dataclasses.dataclass(frozen=True)
class SCOREDefense(DigitalDefense):
    attack_steps: int = setting(10, "PGD steps on each training batch.", 1, 1000)
    beta: float = setting(4.0, "The weight of the robustness term.", 0, 1000)

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        model, steps = victim(spec, variables), self.attack_steps
        examples = batch.examples._replace(reference=jax.nn.softmax(model.outputs(batch.images)))
        attacked = ascend(
            self.ball, model, examples, steps, 2.5 * self.epsilon / steps, _from_reference
        )
        logits, statistics = passes(spec, variables, batch.images, attacked)
        clean, moved = map(jax.nn.softmax, logits)
        truth = jax.nn.one_hot(batch.labels, clean.shape[-1])
        errors = (clean - truth) ** 2 + self.beta * (moved - clean) ** 2
        return errors.sum(-1).mean(), statistics

    def averaging(self, step: Array, steps: int) -> tuple[Array, Array]:
        since = step - steps // 40
        kept = jnp.where(since < 0, 0, jnp.minimum(0.995, (1 + since) / (10 + since)))
        return kept, jnp.zeros_like(kept)


def _from_reference(logits: Array, example: Example) -> Array:
    return ((jax.nn.softmax(logits) - example.reference) ** 2).sum()
