"""Searching for colours that favour robustness (design paper, Algorithm 1)."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.defenses.training.base import Defense, victim
from artifact_design.search.color_config import LAST_WEIGHTS, ColorConfig
from artifact_design.search.color_limits import ColorLimits, Constraints
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Recipe, Synthesizer
from artifact_design.threats.threat import Example
from artifact_design.training.trainer import Trainer, TrainState
from patch3d.core.batching import default_batch_size, sum_over_batches
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree, static
from patch3d.goals import Misclassify
from patch3d.victims.classifier import Classifier


@pytree
class ColorState:
    """The model, and the free regions' colours: now, and after each iteration so far.

    `aims` are what the gradient moves. They are the colours, unless those must be inks.
    """

    model: TrainState
    aims: Float[Array, "free 3"]
    colors: Float[Array, "free 3"]
    history: Float[Array, "iterations+1 free 3"]

    @property
    def step(self) -> Array:
        return self.model.step

    @property
    def losses(self) -> Array:
        return self.model.losses


@pytree
class ColorSearch:
    """Algorithm 1 as a start and a jitted way to advance, so that callers can checkpoint."""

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
        chosen = np.isin(
            range(len(standard.signs)), list({k for k, _ in standard.free} & {*classes})
        )
        # Earlier weights belong to earlier colours, so there is nothing to select among.
        config = config.in_steps(synthesizer.epoch_size).updated({"validations": 0})
        trainer = Trainer(key, synthesizer, standard.class_names, config.training)
        # The subset and the limits are data, so that all share one compiled program.
        config = dataclasses.replace(config, optimized_classes=None, limits=ColorLimits())
        return ColorSearch(trainer, jnp.asarray(chosen), constraints, config)

    @property
    def steps(self) -> int:
        return self.trainer.steps

    @property
    def _synthesizer(self) -> Synthesizer:
        return cast(Synthesizer, self.trainer.source)

    @property
    def _keys(self) -> PRNGKeyArray:
        return jax.random.split(jax.random.fold_in(self.trainer.key, 2**16))

    def trainer_at(self, colors: Float[Array, "free 3"]) -> Trainer:
        return dataclasses.replace(self.trainer, source=self._synthesizer.with_colors(colors))

    def start(self) -> ColorState:
        colors = jnp.full_like(self._synthesizer.colors, 0.5)
        if self.config.color_start == "random":
            colors = jax.random.uniform(self._keys[0], colors.shape, colors.dtype)
        elif self.config.color_start == "spread":
            colors = spread_colors(self._keys[0], self._synthesizer, self.constraints)
        colors = self.constraints.nearest(colors)
        history = jnp.tile(colors, (self.config.iterations + 1, 1, 1))
        return ColorState(self.trainer.start(), colors, colors, history)

    @jax.jit
    def advance(self, state: ColorState, steps: int) -> ColorState:
        """Takes `steps` more training steps, with the colour updates that fall among them."""

        def step(_: Array, state: ColorState) -> ColorState:
            trainer = self.trainer_at(state.colors)
            model = trainer.advance(state.model, 1)
            before, after = map(self.config.iterations_by, (state.step, model.step))

            def update() -> tuple[Array, Array, Array]:
                source = cast(Synthesizer, trainer.source)
                gradient = self._gradient(before, source, victim(model.spec, model.live))
                aims, colors = self.constraints.descend(
                    state.aims, gradient, self.config.color_step
                )
                return aims, colors, state.history.at[after].set(colors)

            unchanged = (state.aims, state.colors, state.history)
            return ColorState(model, *jax.lax.cond(after > before, update, lambda: unchanged))

        return jax.lax.fori_loop(0, steps, step, state)

    def _gradient(
        self, iteration: Array, synthesizer: Synthesizer, classifier: Classifier
    ) -> Array:
        """Lines 6 and 9 to 11."""
        config, count = self.config, len(self.chosen)
        turns = jnp.arange(count) if config.color_classes == "all" else iteration[None]
        classes = jnp.flatnonzero(self.chosen, size=count)[turns % self.chosen.sum()]
        key = jax.random.fold_in(self._keys[1], iteration)
        labels = classes.repeat(config.color_images)
        attacker = (config.training.defense, config.color_attack_steps)
        return color_gradient(key, synthesizer, classifier, labels, *attacker)


@jax.jit
def spread_colors(
    key: PRNGKeyArray, synthesizer: Synthesizer, constraints: Constraints
) -> Float[Array, "free 3"]:
    """Of many random starts that are allowed, the one in which look-alikes differ most in hue.

    The search pushes each colour outwards to a corner of the RGB cube, so two
    classes that start alike end alike, and nothing parts them again.
    """
    shapes, labels = synthesizer.shapes, constraints.labels
    count = 2**19 // len(shapes) ** 2 + 1
    starts = jax.random.uniform(key, (count, len(labels), 3))
    if (inks := constraints.inks) is not None:
        starts = inks[(starts[..., 0] * len(inks)).astype(int)]
    starts = jnp.where(constraints.turns[:, None] < 0, constraints.originals, starts)
    # Each sign's allowed draws move to the front, and then repeat.
    allowed = constraints.whole_signs(jax.vmap(constraints.allows)(starts))
    rows = jnp.arange(count)[:, None] % allowed.sum(0).clip(1)
    order = jnp.take_along_axis(jnp.argsort(~allowed, 0, stable=True), rows, 0)
    starts = jnp.take_along_axis(starts, order[..., None], 0)

    own = labels[synthesizer.slots] == jnp.arange(len(shapes))[:, None]
    hues = (starts - starts.mean(-1, keepdims=True))[:, synthesizer.slots] * own[..., None]
    closeness = 1 / (((hues[:, :, None] - hues[:, None]) ** 2).sum((-2, -1)) + 1e-3)
    alike = (shapes[:, None] == shapes) & ~jnp.eye(len(shapes), dtype=bool)
    return starts[(closeness * alike).sum((1, 2)).argmin()]


def edge_colors(key: PRNGKeyArray, count: int) -> Float[Array, "count 3"]:
    """The paper's baseline: the RGB cube's corners but white, shuffled, and repeated if need be."""
    corners = jnp.array(list(itertools.product((0.0, 1.0), repeat=3))[:-1])
    return jnp.resize(jax.random.permutation(key, corners), (count, 3))


def color_gradient(
    key: PRNGKeyArray,
    synthesizer: Synthesizer,
    classifier: Classifier,
    labels: Int[Array, " n"],
    defense: Defense,
    steps: int,
) -> Float[Array, "free 3"]:
    """The adversarial loss's gradient through synthesis, with the perturbation held fixed."""
    recipe_key, attack_key = jax.random.split(key)

    def of_batch(batch: tuple[Recipe, PRNGKeyArray], real: Array) -> Array:
        recipes, keys = batch
        images, pullback = jax.vjp(
            lambda colors: synthesizer.with_colors(colors).render(recipes), synthesizer.colors
        )
        examples = Example(keys, images, Misclassify(recipes.label))
        slopes = defense.slopes(classifier, examples, steps)
        return pullback(slopes * real[:, None, None, None])[0]

    drawn = synthesizer.draw(recipe_key, labels), jax.random.split(attack_key, len(labels))
    return sum_over_batches(of_batch, drawn, 2 * default_batch_size(synthesizer.image_size))


class ColorResult(NamedTuple):
    standard: Standard
    classifier: Classifier
    history: Float[Array, "iterations+1 free 3"]


def optimize_colors(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    *,
    restarts: int = 1,
    **settings: Any,
) -> ColorResult:
    """Finds a legible colour for each free region while a model trains adversarially on them.

    `settings` are `ColorConfig`'s, `ColorLimits`', `TrainConfig`'s and the defence's. With the same
    key and settings, `train_classifier` gives the equally trained baseline. Of several
    `restarts`, the one with the best robust accuracy on validation images is returned.
    """
    if restarts < 1:
        raise InputError(f"restarts is {restarts}; give at least 1")
    unused = ["validations"] if restarts > 1 else ["validations", "validation_steps"]
    config = ColorConfig().with_keywords(settings, lambda _: dict.fromkeys(unused, LAST_WEIGHTS))
    standard = standard.with_free(config.free_regions)
    classes = standard.classes(config.optimized_classes)
    scenes = as_scenes(scenes, standard)

    def run(index: int) -> tuple[Any, ColorResult]:
        search = ColorSearch.create(
            jax.random.fold_in(key, index) if index else key, standard, scenes, config, classes
        )
        state = search.advance(search.start(), search.steps)
        found = standard.with_colors(state.colors, classes)
        classifier = state.model.classifier
        score = (
            search.trainer_at(state.colors).validate(classifier)[0].mean() if restarts > 1 else 0
        )
        return score, ColorResult(found, classifier, state.history)

    return max(map(run, range(restarts)), key=lambda scored: scored[0])[1]
