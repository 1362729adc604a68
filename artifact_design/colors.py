"""Searching for pictogram colours that favour robustness (design paper, Algorithm 1)."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from artifact_design.attacks.apgd import APGD
from artifact_design.attacks.base import Example, iterate
from artifact_design.attacks.budget import DigitalBudget
from artifact_design.scenes import Scenes
from artifact_design.standard import Standard
from artifact_design.synthesis import Synthesizer
from artifact_design.training import TrainConfig, Trainer, TrainState
from patch3d.core.classifier import Classifier
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ColorConfig(Settings):
    """Training's steps are shared evenly among the iterations, so the search adds none."""

    color_iterations: int = setting(
        600, "Colour updates: Algorithm 1's T, at most one a step.", 1, 10**6
    )
    color_step: float = setting(0.01, "How far an update moves each channel.", 1e-6, 1)
    color_start: str = setting(
        "random",
        "The first colours; spread keeps classes apart.",
        choices=("random", "grey", "spread"),
    )
    color_classes: str = setting(
        "one", "Classes updated in each iteration; the paper has one.", choices=("one", "all")
    )
    color_images: int = setting(512, "Images of each updated class to attack.", 1, 2**16)
    color_attack_steps: int = setting(100, "APGD-CE steps in each iteration.", 1, 10**4)
    training: TrainConfig = TrainConfig()

    @property
    def iterations(self) -> int:
        """`color_iterations`, but at most one for each training step."""
        return min(self.color_iterations, self.training.steps)

    def iterations_by(self, step: Array) -> Array:
        """How many iterations are due once `step` training steps are done."""
        return jnp.minimum(step // (self.training.steps // self.iterations), self.iterations)


@pytree
class ColorState:
    """The model, and the colours at the start and after each iteration so far."""

    model: TrainState
    colors: Float[Array, "k 3"]
    history: Float[Array, "iterations+1 k 3"]

    @property
    def step(self) -> Array:
        return self.model.step


@pytree
class ColorSearch:
    """Algorithm 1 as a start and a jitted way to advance, so that callers can checkpoint."""

    trainer: Trainer
    config: ColorConfig = static()

    @property
    def _synthesizer(self) -> Synthesizer:
        return cast(Synthesizer, self.trainer.source)

    @property
    def _keys(self) -> PRNGKeyArray:
        return jax.random.split(jax.random.fold_in(self.trainer.key, 2**16))

    def start(self) -> ColorState:
        colors = jnp.full_like(self._synthesizer.colors, 0.5)
        if self.config.color_start == "random":
            colors = jax.random.uniform(self._keys[0], colors.shape, colors.dtype)
        elif self.config.color_start == "spread":
            colors = spread_colors(self._keys[0], self._synthesizer)
        history = jnp.tile(colors, (self.config.iterations + 1, 1, 1))
        return ColorState(self.trainer.start(), colors, history)

    @jax.jit
    def advance(self, state: ColorState, steps: int) -> ColorState:
        """Takes `steps` more training steps, with the colour updates that fall among them."""

        def step(_: Array, state: ColorState) -> ColorState:
            synthesizer = self._synthesizer.with_colors(state.colors)
            model = dataclasses.replace(self.trainer, source=synthesizer).advance(state.model, 1)
            before, after = map(self.config.iterations_by, (state.step, model.step))

            def update() -> tuple[Array, Array]:
                colors = self._update(before, synthesizer, model.classifier)
                return colors, state.history.at[after].set(colors)

            unchanged = (state.colors, state.history)
            return ColorState(model, *jax.lax.cond(after > before, update, lambda: unchanged))

        return jax.lax.fori_loop(0, steps, step, state)

    def _update(self, iteration: Array, synthesizer: Synthesizer, classifier: Classifier) -> Array:
        """Lines 6 and 9 to 12."""
        config, count = self.config, len(synthesizer.colors)
        classes = jnp.arange(count) if config.color_classes == "all" else iteration[None] % count
        key = jax.random.fold_in(self._keys[1], iteration)
        attack = APGD(cast(DigitalBudget, config.training.defense).ball, config.color_attack_steps)
        labels = jnp.repeat(classes, config.color_images)
        gradient = color_gradient(key, synthesizer, classifier, attack, labels)
        return jnp.clip(synthesizer.colors - config.color_step * jnp.sign(gradient), 0, 1)


def spread_colors(key: PRNGKeyArray, synthesizer: Synthesizer) -> Float[Array, "k 3"]:
    """Of many random starts, the one in which look-alike classes differ most in hue.

    The search pushes each colour outwards to a corner of the RGB cube, so two
    classes that start alike end alike, and nothing parts them again.
    """
    shapes = synthesizer.shapes
    starts = jax.random.uniform(key, (2**19 // len(shapes) ** 2 + 1, len(shapes), 3))
    hues = starts - starts.mean(-1, keepdims=True)
    closeness = 1 / (((hues[:, :, None] - hues[:, None]) ** 2).sum(-1) + 1e-3)
    alike = (shapes[:, None] == shapes) & ~jnp.eye(len(shapes), dtype=bool)
    return starts[(closeness * alike).sum((1, 2)).argmin()]


def color_gradient(
    key: PRNGKeyArray, synthesizer: Synthesizer, classifier: Classifier, attack: APGD, labels: Array
) -> Float[Array, "k 3"]:
    """The adversarial loss's gradient through synthesis, with the perturbation held fixed."""
    recipe_key, attack_key = jax.random.split(key)
    recipes = synthesizer.draw(recipe_key, labels)
    images, pullback = jax.vjp(
        lambda colors: synthesizer.with_colors(colors).render(recipes), synthesizer.colors
    )
    examples = Example(jax.random.split(attack_key, len(labels)), images, labels)
    worst = iterate(attack, classifier, examples, attack.steps + 1).best
    # The perturbed image is clipped, so pixels at 0 or 1 do not follow the colour.
    return pullback(jnp.where((worst.point > 0) & (worst.point < 1), worst.gradient, 0))[0]


class ColorResult(NamedTuple):
    standard: Standard
    classifier: Classifier
    history: Float[Array, "iterations+1 k 3"]


def optimize_colors(
    key: PRNGKeyArray, standard: Standard, scenes: Scenes | None = None, **settings: Any
) -> ColorResult:
    """Finds one colour for each pictogram while a model trains adversarially on them.

    `settings` are `ColorConfig`'s, `TrainConfig`'s and the defence's. With the same
    key and settings, `train_classifier` gives the equally trained baseline.
    """
    config = ColorConfig().updated(settings)
    trainer = Trainer(
        key, Synthesizer.create(standard, scenes), standard.class_names, config.training
    )
    search = ColorSearch(trainer, config)
    state = search.advance(search.start(), config.training.steps)
    return ColorResult(standard.with_colors(state.colors), state.model.classifier, state.history)
