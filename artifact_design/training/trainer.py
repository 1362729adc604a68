"""The one training loop, for any defence and any source of images."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.attacks.base import select
from artifact_design.defenses.training import DEFENSES
from artifact_design.defenses.training.base import Batch, Defense
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting, variant
from patch3d.core.sharding import replicate
from patch3d.goals.goal import verdicts
from patch3d.goals.misclassify import Misclassify
from patch3d.models.description import Inputs
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.trainable import initialize
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing

_MAX_STEPS = 10**7


@dataclasses.dataclass(frozen=True)
class TrainConfig(Settings):
    """The defence brings its own optimiser, schedule and weight averaging."""

    architecture: str = setting("resnet18", "The network to train.", choices=tuple(ARCHITECTURES))
    steps: int = setting(12_000, "Optimiser steps for each model.", 1, _MAX_STEPS)
    epochs: float | None = setting(None, "The same in epochs, in place of steps.", 1e-3, 10**5)
    batch_size: int = setting(512, "Images in each step.", 2, 2**16)
    learning_rate: float | None = setting(
        None, "The peak rate. Left out, the defence's own.", 1e-9, 100
    )
    weight_decay: float = setting(5e-4, "Added to SGD's gradient, times the weights.", 0, 1)
    validations: int = setting(
        0, "Validate so often, and keep the best weights. With 0, keep the last.", 0, 10**4
    )
    validation_steps: int = setting(40, "Steps of the defence's attack when validating.", 1, 1000)
    defense: Defense = variant(
        PGDDefense(), "The training method, which brings further flags.", DEFENSES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs and self.steps != TrainConfig.steps:
            raise InputError(
                "steps and epochs are both given; give one, and the other as --epochs="
            )

    def unused(self) -> dict[str, str]:
        declared = self.declared()
        return {
            name: why for name, why in self.defense.unused_options().items() if name in declared
        }

    def unused_without_validation(self) -> dict[str, str]:
        """As `unused`, for a caller that does not validate the finished model either."""
        return {} if self.validations else {"validation_steps": "validations is 0"}

    def in_steps(self, epoch_size: int) -> Self:
        """With any epochs turned into steps, for epochs of so many images."""
        if self.epochs is None:
            return self
        return self.updated(
            {"epochs": None, "steps": math.ceil(self.epochs * epoch_size / self.batch_size)}
        )

    def optimizer(self) -> optax.GradientTransformation:
        peak = self.learning_rate or self.defense.peak_rate
        return self.defense.optimizer(self.steps, peak, self.weight_decay)


class Source(Protocol):
    """A pytree that supplies images in [0, 1], with their labels."""

    @property
    def image_size(self) -> tuple[int, int]: ...

    @property
    def epoch_size(self) -> int: ...

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Training images."""

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """Images that training never sees."""


@pytree
class TrainState:
    """A model after `step` steps, with each step's loss.

    Attributes:
        live: The variables that the optimiser moves.
        average: Their running average, if the defence keeps one.
        best: With validation, the variables that scored highest, and that score.
    """

    live: Variables
    average: Variables | None
    best: tuple[Variables, Array] | None
    optimizer: Any
    step: Int[Array, ""]
    losses: Float[Array, " steps"]
    spec: ModelSpec = static()

    @property
    def variables(self) -> Variables:
        """The result so far, without the layers that only a defence needs."""
        kept = self.best[0] if self.best else self.average or self.live
        layers = jax.eval_shape(lambda: initialize(jax.random.key(0), self.spec))
        return {part: {name: kept[part][name] for name in layers[part]} for part in layers}

    @property
    def classifier(self) -> Classifier:
        """The result in inference mode."""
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
        return Trainer(key, source, tuple(class_names), config.in_steps(source.epoch_size))

    @property
    def steps(self) -> int:
        return self.config.steps

    def start(self) -> TrainState:
        config, step = self.config, jnp.zeros((), int)
        whole = Preprocessing(self.source.image_size, crop_fraction=1.0)
        spec = ModelSpec(config.architecture, Inputs(self.class_names, whole))
        live = config.defense.extended(initialize(jax.random.split(self.key)[0], spec))
        average = live if config.defense.averaging(step, config.steps) else None
        best = (live, jnp.float32(-1)) if config.validations else None
        optimizer = config.optimizer().init(live["params"])
        return TrainState(live, average, best, optimizer, step, jnp.zeros(config.steps), spec)

    @jax.jit
    def advance(self, state: TrainState, steps: int) -> TrainState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        return jax.lax.fori_loop(
            0, steps, lambda _, state: replicate(self._selected(self._step(state))), state
        )

    def batch(self, step: Array) -> Batch:
        step_key = jax.random.fold_in(jax.random.split(self.key)[1], step)
        data_key, attack_key = jax.random.split(step_key)
        images, labels = self.source.batch(data_key, self.config.batch_size)
        return Batch(attack_key, images, labels, (step + 1) / self.config.steps)

    def _step(self, state: TrainState) -> TrainState:
        config, params, batch = self.config, state.live["params"], self.batch(state.step)
        (value, statistics), gradient = jax.value_and_grad(
            lambda params: config.defense.loss(state.spec, {**state.live, "params": params}, batch),
            has_aux=True,
        )(params)
        updates, optimizer = config.optimizer().update(gradient, state.optimizer, params)
        live = {"params": optax.apply_updates(params, updates), "batch_stats": statistics}
        average = None
        if state.average and (kept := config.defense.averaging(state.step, config.steps)):
            average = {
                part: optax.incremental_update(live[part], state.average[part], 1 - share)
                for part, share in zip(live, kept, strict=True)
            }
        losses = state.losses.at[state.step].set(value)
        return TrainState(live, average, state.best, optimizer, state.step + 1, losses, state.spec)

    def _selected(self, state: TrainState) -> TrainState:
        """Validates at even intervals that end with the last step. The later of equals wins."""
        if (best := state.best) is None:
            return state
        config, current = self.config, state.average or state.live

        def better() -> Any:
            score = self.validate(Network.from_variables(state.spec, current))[0].mean(
                dtype="float32"
            )
            return select(score >= best[1], (current, score), best)

        due = (config.steps - state.step) % math.ceil(config.steps / config.validations) == 0
        return dataclasses.replace(state, best=jax.lax.cond(due, better, lambda: best))

    @jax.jit
    def validate(self, classifier: Classifier) -> tuple[Bool[Array, " n"], Int[Array, " n"]]:
        """Which validation images stay correct under the defence's attack, and their labels."""
        config = self.config
        image_key, attack_key = jax.random.split(jax.random.fold_in(self.key, 2**17))
        images, labels = self.source.validation(image_key)

        def correct(some: Example) -> Array:
            attacked = config.defense.attacked(classifier, some, config.validation_steps)
            wrong_when_clean = verdicts(some.goal, classifier.outputs(some.image))
            return ~wrong_when_clean & ~verdicts(some.goal, classifier.outputs(attacked))

        examples = Example(jax.random.split(attack_key, len(labels)), images, Misclassify(labels))
        return map_batches(correct, examples, default_batch_size(images.shape[1:3])), labels


def train_classifier(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    defense: Defense | str = PGDDefense(),
    **settings: Any,
) -> TrainState:
    """Trains a model from scratch, on fresh signs in the training scenes.

    `defense` may be a name. `settings` are `TrainConfig`'s and the defence's.

    Returns:
        The final state, whose `classifier` is the result.
    """
    config = TrainConfig().with_keywords(
        {"defense": defense, **settings}, TrainConfig.unused_without_validation
    )
    trainer = Trainer.create(
        key, Synthesizer.create(standard, as_scenes(scenes, standard)), standard.class_names, config
    )
    return trainer.advance(trainer.start(), trainer.steps)
