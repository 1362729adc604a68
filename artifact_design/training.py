"""Adversarial training on freshly synthesised signs."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from artifact_design.defenses.base import Defense
from artifact_design.defenses.pgd import PGDDefense
from artifact_design.scenes import Scenes
from artifact_design.standard import Standard
from artifact_design.synthesis import Synthesizer
from patch3d.core.classifier import Classifier, Preprocessing
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting
from patch3d.models.architectures import ARCHITECTURES
from patch3d.models.folded import Variables
from patch3d.models.network import ModelSpec, Network
from patch3d.models.trainable import initialize


@dataclasses.dataclass(frozen=True)
class TrainConfig(Settings):
    """SGD with Nesterov momentum and weight decay, on a one-cycle schedule, as in the paper."""

    architecture: str = setting("resnet18", "The network to train.", choices=tuple(ARCHITECTURES))
    steps: int = setting(12_000, "Optimiser steps for each model.", 1, 10**7)
    batch_size: int = setting(512, "Images in each step.", 2, 2**16)
    learning_rate: float = setting(0.1, "The peak rate of SGD.", 1e-9, 100)
    weight_decay: float = setting(5e-4, "Added to the gradient, times the weights.", 0, 1)
    defense: Defense = PGDDefense()

    def optimizer(self) -> optax.GradientTransformation:
        peak, rise = self.learning_rate, self.steps // 40
        schedule = optax.warmup_cosine_decay_schedule(peak / 4, peak, rise, self.steps, peak / 4e4)
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay), optax.sgd(schedule, 0.9, nesterov=True)
        )


class Source(Protocol):
    """A pytree that supplies training batches."""

    @property
    def image_size(self) -> tuple[int, int]: ...

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Images in [0, 1], and their labels."""


@pytree
class TrainState:
    """A model after `step` steps, with each step's loss."""

    variables: Variables
    optimizer: Any
    step: Int[Array, ""]
    losses: Float[Array, " steps"]
    spec: ModelSpec = static()

    @property
    def classifier(self) -> Classifier:
        """The model in inference mode."""
        return Network.from_variables(self.spec, self.variables)


@pytree
class Trainer:
    """Training as a start and a jitted way to advance, so that callers can checkpoint."""

    key: PRNGKeyArray
    source: Source
    class_names: tuple[str, ...] = static()
    config: TrainConfig = static()

    def start(self) -> TrainState:
        height, width = self.source.image_size
        whole = Preprocessing((height, width), crop_fraction=1.0)
        spec = ModelSpec(self.config.architecture, self.class_names, whole)
        variables = initialize(jax.random.split(self.key)[0], spec)
        optimizer = self.config.optimizer().init(variables["params"])
        losses = jnp.zeros(self.config.steps)
        return TrainState(variables, optimizer, jnp.zeros((), int), losses, spec)

    @jax.jit
    def advance(self, state: TrainState, steps: int) -> TrainState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        return jax.lax.fori_loop(0, steps, lambda _, state: self._step(state), state)

    def _step(self, state: TrainState) -> TrainState:
        config, params = self.config, state.variables["params"]
        step_key = jax.random.fold_in(jax.random.split(self.key)[1], state.step)
        data_key, attack_key = jax.random.split(step_key)
        images, labels = self.source.batch(data_key, config.batch_size)

        def loss(params: Any) -> tuple[Array, Any]:
            variables, progress = {**state.variables, "params": params}, state.step / config.steps
            return config.defense.loss(attack_key, state.spec, variables, images, labels, progress)

        (value, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        updates, optimizer = config.optimizer().update(gradient, state.optimizer, params)
        variables = {"params": optax.apply_updates(params, updates), "batch_stats": statistics}
        losses = state.losses.at[state.step].set(value)
        return TrainState(variables, optimizer, state.step + 1, losses, state.spec)


def train_classifier(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | None = None,
    defense: Defense = PGDDefense(),
    **settings: Any,
) -> TrainState:
    """Trains a model adversarially from scratch, on signs in the training scenes.

    `settings` are `TrainConfig`'s and the defence's.

    Returns:
        The final state, whose `classifier` is the result.
    """
    config = TrainConfig(defense=defense).updated(settings)
    trainer = Trainer(key, Synthesizer.create(standard, scenes), standard.class_names, config)
    return trainer.advance(trainer.start(), config.steps)
