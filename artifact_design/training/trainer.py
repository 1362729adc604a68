"""The one training loop, for any recipe and any source of images."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from artifact_design.attacks.base import select
from artifact_design.defenses.training.recipe import Batch, Statistics, untargeted
from artifact_design.threats.threat import Example
from artifact_design.training.config import TrainConfig
from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.pytree import pytree, static
from patch3d.core.sharding import replicate
from patch3d.goals.goal import verdicts
from patch3d.models.description import Inputs
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.trainable import initialize
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing

_VALIDATION_SALT = 2**17  # Folded into the key, so that validation's draws differ from training's.


class Source(Protocol):
    """A pytree that supplies images in [0, 1], with their labels."""

    @property
    def image_size(self) -> tuple[int, int]:
        """The images' height and width."""

    @property
    def epoch_size(self) -> int:
        """How many images count as one epoch."""

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Draws `size` training images, and their labels."""

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """Images that training never sees, and their labels."""


@pytree
class TrainState:
    """A model during or after training.

    Attributes:
        live: The variables that the optimiser moves.
        average: Their running average, if the defence keeps one.
        best: With validation, the variables that have scored highest, and that score.
        optimizer: The optimiser's state.
        step: How many steps are done.
        losses: Each step's training loss, and zero for the steps to come.
        spec: The network's architecture and inputs.
    """

    live: Variables
    average: Variables | None
    best: tuple[Variables, Array] | None
    optimizer: Any
    step: Array
    losses: Array
    spec: ModelSpec = static()

    @property
    def latest(self) -> Variables:
        """The variables that validation judges: the running average, if there is one."""
        return self.average or self.live

    @property
    def variables(self) -> Variables:
        """The result so far, without the layers that only training uses."""
        kept = self.latest
        if self.best:
            kept, _ = self.best
        ordinary = jax.eval_shape(lambda: initialize(jax.random.key(0), self.spec))
        return {
            collection: {name: kept[collection][name] for name in layers}
            for collection, layers in ordinary.items()
        }

    @property
    def classifier(self) -> Classifier:
        """The result so far, in inference mode."""
        return Network.from_variables(self.spec, self.variables)


@pytree
class Trainer:
    """Training as a start and a jitted way to advance, so that callers can checkpoint."""

    key: PRNGKeyArray
    source: Source
    class_names: tuple[str, ...] = static()
    config: TrainConfig = static()

    @staticmethod
    def create(
        key: PRNGKeyArray, source: Source, class_names: Sequence[str], config: TrainConfig
    ) -> "Trainer":
        """A trainer whose config has any epochs turned into steps."""
        return Trainer(key, source, tuple(class_names), config.in_steps(source.epoch_size))

    @property
    def steps(self) -> int:
        return self.config.steps

    def start(self) -> TrainState:
        """A new model, before its first step."""
        config = self.config
        uncropped = Preprocessing(self.source.image_size, crop_fraction=1.0)
        spec = ModelSpec(config.architecture, Inputs(self.class_names, uncropped))
        weights_key, _ = jax.random.split(self.key)
        live = config.defense.with_training_layers(initialize(weights_key, spec))
        step = jnp.zeros((), int)
        return TrainState(
            live=live,
            average=live if config.defense.retention(step, config.steps) else None,
            best=(live, jnp.float32(-1)) if config.validations else None,
            optimizer=config.optimizer().init(live["params"]),
            step=step,
            losses=jnp.zeros(config.steps),
            spec=spec,
        )

    @jax.jit
    def advance(self, state: TrainState, steps: Any) -> TrainState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""

        def one_step(_: Any, state: TrainState) -> TrainState:
            return replicate(self._with_best(self._step(state)))

        return jax.lax.fori_loop(0, steps, one_step, state)

    def batch(self, step: Any) -> Batch:
        """What the step of this number learns from."""
        _, steps_key = jax.random.split(self.key)
        data_key, attack_key = jax.random.split(jax.random.fold_in(steps_key, step))
        images, labels = self.source.batch(data_key, self.config.batch_size)
        return Batch(attack_key, images, labels, progress=(step + 1) / self.config.steps)

    def _step(self, state: TrainState) -> TrainState:
        batch = self.batch(state.step)

        def loss_at(params: Any) -> tuple[Array, Statistics]:
            return self.config.defense.loss(state.spec, {**state.live, "params": params}, batch)

        params = state.live["params"]
        (loss, statistics), gradient = jax.value_and_grad(loss_at, has_aux=True)(params)
        updates, optimizer = self.config.optimizer().update(gradient, state.optimizer, params)
        live = {"params": optax.apply_updates(params, updates), "batch_stats": statistics}
        return dataclasses.replace(
            state,
            live=live,
            average=self._new_average(state, live),
            optimizer=optimizer,
            losses=state.losses.at[state.step].set(loss),
            step=state.step + 1,
        )

    def _new_average(self, state: TrainState, live: Variables) -> Variables | None:
        retention = self.config.defense.retention(state.step, self.config.steps)
        if state.average is None or retention is None:
            return None
        return {
            name: optax.incremental_update(live[name], state.average[name], 1 - kept)
            for name, kept in retention._asdict().items()
        }

    def _with_best(self, state: TrainState) -> TrainState:
        """Validates at even intervals that end with the last step. The later of equals wins."""
        best = state.best
        if best is None:
            return state
        _, best_score = best

        def better_of_the_two() -> Any:
            robust, _ = self.validate(Network.from_variables(state.spec, state.latest))
            score = robust.mean(dtype="float32")
            return select(score >= best_score, (state.latest, score), best)

        interval = math.ceil(self.config.steps / self.config.validations)
        is_due = (self.config.steps - state.step) % interval == 0
        new_best = jax.lax.cond(is_due, better_of_the_two, lambda: best)
        return dataclasses.replace(state, best=new_best)

    @jax.jit
    def validate(self, classifier: Classifier) -> tuple[Bool[Array, " n"], Int[Array, " n"]]:
        """Attacks the validation images with the defence's own attack.

        Returns:
            For each image, whether the attacker's goal is met neither before the attack nor after
            it; and the images' labels.
        """
        config = self.config
        image_key, attack_key = jax.random.split(jax.random.fold_in(self.key, _VALIDATION_SALT))
        images, labels = self.source.validation(image_key)

        def withstand(examples: Example) -> Array:
            steps = config.validation_steps
            attacked = config.defense.validation_attack(classifier, examples, steps)
            met_before = verdicts(examples.goal, classifier.outputs(examples.image))
            met_after = verdicts(examples.goal, classifier.outputs(attacked))
            return ~met_before & ~met_after

        examples = untargeted(jax.random.split(attack_key, len(labels)), images, labels)
        return map_batches(withstand, examples, default_batch_size(images.shape[1:3])), labels
