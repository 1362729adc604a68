"""Searching for colours that favour robustness (design paper, Algorithm 1)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.defenses.training.passes import frozen_classifier
from artifact_design.defenses.training.recipe import TrainingRecipe, untargeted
from artifact_design.search.color_config import ColorConfig
from artifact_design.search.color_limits import ColorLimits
from artifact_design.search.color_starts import spread_colors
from artifact_design.search.constraints import Constraints
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Recipe, Synthesizer
from artifact_design.training.trainer import Trainer, TrainState
from patch3d.core.batching import default_batch_size, sum_over_batches
from patch3d.core.pytree import pytree, static
from patch3d.victims.classifier import Classifier

_COLOR_SALT = 2**16  # Folded into the trainer's key, so that the colours' draws are their own.
_GREY = 0.5


@pytree
class ColorState:
    """A colour search after some training steps.

    Attributes:
        model: The model that trains while the colours change.
        aims: What the gradient moves. These are the colours, unless the colours must be inks.
        colors: The free regions' colours now, as RGB in [0, 1].
        history: The first colours, and those after each iteration so far.
    """

    model: TrainState
    aims: Float[Array, "free 3"]
    colors: Float[Array, "free 3"]
    history: Float[Array, "history free 3"]

    @property
    def step(self) -> Array:
        return self.model.step

    @property
    def losses(self) -> Array:
        return self.model.losses


@pytree
class ColorSearch:
    """Algorithm 1 as a start and a jitted way to advance, so that callers can checkpoint.

    Attributes:
        trainer: Trains the model. Its source is a `Synthesizer` whose colours can change.
        chosen: Which classes are recoloured.
        constraints: The colours that are allowed.
        config: The settings, with the length of training in steps.
    """

    trainer: Trainer
    chosen: Bool[Array, " k"]
    constraints: Constraints
    config: ColorConfig = static()

    @staticmethod
    def create(
        key: PRNGKeyArray,
        standard: Standard,
        scenes: Scenes | None,
        config: ColorConfig,
        classes: Sequence[int],
    ) -> "ColorSearch":
        """The search for the colours of the standard's free regions, in these classes."""
        constraints = Constraints.create(standard, config.limits, classes)
        synthesizer = Synthesizer.create(standard, scenes, classes)
        recolored = [label for label, _ in standard.free if label in classes]
        chosen = np.isin(range(len(standard.signs)), recolored)
        # Earlier weights belong to earlier colours, so there is nothing to select among.
        config = config.in_steps(synthesizer.epoch_size).updated({"validations": 0})
        trainer = Trainer(key, synthesizer, standard.class_names, config.training)
        # The subset and the limits are data, so that all share one compiled program.
        config = dataclasses.replace(config, optimized_classes=None, limits=ColorLimits())
        return ColorSearch(trainer, jnp.asarray(chosen), constraints, config)

    @property
    def steps(self) -> int:
        return self.trainer.steps

    def trainer_at(self, colors: Float[Array, "free 3"]) -> Trainer:
        """The trainer, on signs in these colours."""
        return dataclasses.replace(self.trainer, source=self._synthesizer.with_colors(colors))

    def start(self) -> ColorState:
        """A new model, and the allowed colours nearest to those of `color_start`."""
        colors = self.constraints.nearest(self._first_aims())
        history = jnp.tile(colors, (self.config.iterations + 1, 1, 1))
        return ColorState(self.trainer.start(), aims=colors, colors=colors, history=history)

    @jax.jit
    def advance(self, state: ColorState, steps: Any) -> ColorState:
        """Takes `steps` more training steps, with the colour updates that fall among them."""
        return jax.lax.fori_loop(0, steps, lambda _, state: self._step(state), state)

    @property
    def _synthesizer(self) -> Synthesizer:
        return cast(Synthesizer, self.trainer.source)

    def _keys(self) -> Array:
        """Two keys: that of the first colours, and that of the updates."""
        return jax.random.split(jax.random.fold_in(self.trainer.key, _COLOR_SALT))

    def _first_aims(self) -> Float[Array, "free 3"]:
        start_key, _ = self._keys()
        originals = self._synthesizer.colors
        if self.config.color_start == "random":
            return jax.random.uniform(start_key, originals.shape, originals.dtype)
        if self.config.color_start == "spread":
            return spread_colors(start_key, self._synthesizer, self.constraints)
        return jnp.full_like(originals, _GREY)

    def _step(self, state: ColorState) -> ColorState:
        """One training step, and then a colour update if one is due."""
        model = self.trainer_at(state.colors).advance(state.model, 1)
        done = self.config.iterations_by(state.step)
        due = self.config.iterations_by(model.step)

        def updated() -> tuple[Array, Array, Array]:
            classifier = frozen_classifier(model.spec, model.live)
            gradient = self._gradient(done, state.colors, classifier)
            aims, colors = self.constraints.descend(state.aims, gradient, self.config.color_step)
            return aims, colors, state.history.at[due].set(colors)

        def unchanged() -> tuple[Array, Array, Array]:
            return state.aims, state.colors, state.history

        aims, colors, history = jax.lax.cond(due > done, updated, unchanged)
        return ColorState(model, aims=aims, colors=colors, history=history)

    def _gradient(self, iteration: Array, colors: Array, classifier: Classifier) -> Array:
        """Picks the iteration's classes, and attacks images of them (lines 6 and 9 to 11)."""
        config = self.config
        class_count = len(self.chosen)
        # The chosen classes take turns. With "all", they repeat to fill a fixed number of turns.
        turns = jnp.arange(class_count) if config.color_classes == "all" else iteration[None]
        classes = jnp.flatnonzero(self.chosen, size=class_count)[turns % self.chosen.sum()]
        _, updates_key = self._keys()
        return color_gradient(
            jax.random.fold_in(updates_key, iteration),
            self._synthesizer.with_colors(colors),
            classifier,
            labels=classes.repeat(config.color_images),
            defense=config.training.defense,
            steps=config.color_attack_steps,
        )


def color_gradient(
    key: PRNGKeyArray,
    synthesizer: Synthesizer,
    classifier: Classifier,
    labels: Int[Array, " n"],
    defense: TrainingRecipe,
    steps: int,
) -> Float[Array, "free 3"]:
    """The adversarial loss's gradient in the colours, with the attack's changes held fixed.

    One image is synthesised for each of `labels`, and the defence attacks it for `steps` steps.
    """
    recipe_key, attack_key = jax.random.split(key)

    def batch_gradient(batch: tuple[Recipe, PRNGKeyArray], is_real: Array) -> Array:
        """A last batch is padded, and only its images that are real count."""
        recipes, attack_keys = batch

        def render(colors: Array) -> Array:
            return synthesizer.with_colors(colors).render(recipes)

        images, pull_back = jax.vjp(render, synthesizer.colors)
        examples = untargeted(attack_keys, images, recipes.label)
        image_gradients = defense.image_gradients(classifier, examples, steps)
        (gradient,) = pull_back(image_gradients * is_real[:, None, None, None])
        return gradient

    recipes = synthesizer.draw(recipe_key, labels)
    attack_keys = jax.random.split(attack_key, len(labels))
    batch_size = 2 * default_batch_size(synthesizer.image_size)
    return sum_over_batches(batch_gradient, (recipes, attack_keys), batch_size)
