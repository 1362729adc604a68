"""Searching for pictogram colours that favour robustness (design paper, Algorithm 1)."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.attacks.base import Example
from artifact_design.attacks.losses import cross_entropy
from artifact_design.defenses.base import Defense, victim
from artifact_design.scenes import Scenes
from artifact_design.standard import Standard
from artifact_design.synthesis import Recipe, Synthesizer
from artifact_design.training import TrainConfig, Trainer, TrainState
from patch3d.core.batching import default_batch_size, even_batch_size, summed
from patch3d.core.classifier import Classifier
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ColorConfig(Settings):
    """The defaults are our faster variant. `ALGORITHM_1` has the paper's."""

    color_iterations: int = setting(
        100, "Colour updates: Algorithm 1's T, at most one a step.", 1, 10**6
    )
    color_epochs: float | None = setting(
        None, "Its E: epochs between updates. Left out, the steps are shared evenly.", 1e-4, 10**4
    )
    color_step: float = setting(0.03, "How far an update moves each channel.", 1e-6, 1)
    color_start: str = setting(
        "spread",
        "The first colours; spread keeps classes apart.",
        choices=("random", "grey", "spread"),
    )
    color_classes: str = setting(
        "all", "Classes updated in each iteration; the paper has one.", choices=("one", "all")
    )
    color_images: int = setting(12, "Images of each updated class to attack.", 1, 2**16)
    color_attack_steps: int = setting(3, "The attack's steps in each iteration.", 1, 10**4)
    optimized_classes: str | None = setting(
        None, "The classes to change, separated by commas. Left out, all."
    )
    training: TrainConfig = TrainConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.color_epochs and (self.training.epochs or self.training.steps != TrainConfig.steps):
            raise ValueError("color_epochs sets the length of training; leave out steps and epochs")

    def in_steps(self, epoch_size: int) -> "ColorConfig":
        """With any epochs turned into steps, for epochs of so many images."""
        training = self.training.in_steps(epoch_size)
        if self.color_epochs:
            each = max(round(self.color_epochs * epoch_size / training.batch_size), 1)
            training = training.updated({"steps": each * self.color_iterations})
        return dataclasses.replace(self, color_epochs=None, training=training)

    @property
    def iterations(self) -> int:
        """`color_iterations`, but at most one for each training step."""
        return min(self.color_iterations, self.training.steps)

    def iterations_by(self, step: Array) -> Array:
        """How many iterations are due once `step` training steps are done."""
        return jnp.minimum(step // (self.training.steps // self.iterations), self.iterations)


_ONE_BY_ONE = {
    "color_classes": "one",
    "color_start": "random",
    "color_step": 0.01,
    "color_images": 2175,
}
ALGORITHM_1: dict[str, dict[str, Any]] = {
    "digital": _ONE_BY_ONE
    | {"defense": "score", "color_iterations": 600, "color_epochs": 0.5, "color_attack_steps": 100},
    "physical": _ONE_BY_ONE
    | {"defense": "doa", "color_iterations": 400, "color_epochs": 0.25, "color_attack_steps": 30}
    | {"batch_size": 256},
}
"""The paper's settings under each threat, as keywords for `optimize_colors`."""


@pytree
class ColorState:
    """The model, and the colours at the start and after each iteration so far."""

    model: TrainState
    colors: Float[Array, "k 3"]
    history: Float[Array, "iterations+1 k 3"]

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
    config: ColorConfig = static()

    @staticmethod
    def create(
        key: PRNGKeyArray,
        standard: Standard,
        synthesizer: Synthesizer,
        config: ColorConfig,
        classes: Sequence[int],
    ) -> "ColorSearch":
        chosen = np.isin(range(len(standard.signs)), classes)
        # Earlier weights belong to earlier colours, so there is nothing to select among.
        config = config.in_steps(synthesizer.epoch_size).updated({"validations": 0})
        trainer = Trainer(key, synthesizer, standard.class_names, config.training)
        # The subset is data, not a setting, so that all subsets share one compiled program.
        return ColorSearch(
            trainer, jnp.asarray(chosen), config.updated({"optimized_classes": None})
        )

    @property
    def steps(self) -> int:
        return self.trainer.steps

    @property
    def _synthesizer(self) -> Synthesizer:
        return cast(Synthesizer, self.trainer.source)

    @property
    def _keys(self) -> PRNGKeyArray:
        return jax.random.split(jax.random.fold_in(self.trainer.key, 2**16))

    def trainer_at(self, colors: Float[Array, "k 3"]) -> Trainer:
        return dataclasses.replace(
            self.trainer, source=self._synthesizer.with_colors(colors, self.chosen)
        )

    def start(self) -> ColorState:
        colors = jnp.full_like(self._synthesizer.colors, 0.5)
        if self.config.color_start == "random":
            colors = jax.random.uniform(self._keys[0], colors.shape, colors.dtype)
        elif self.config.color_start == "spread":
            colors = spread_colors(self._keys[0], self._synthesizer, self.chosen)
        colors = self._synthesizer.with_colors(colors, self.chosen).colors
        history = jnp.tile(colors, (self.config.iterations + 1, 1, 1))
        return ColorState(self.trainer.start(), colors, history)

    @jax.jit
    def advance(self, state: ColorState, steps: int) -> ColorState:
        """Takes `steps` more training steps, with the colour updates that fall among them."""

        def step(_: Array, state: ColorState) -> ColorState:
            trainer = self.trainer_at(state.colors)
            model = trainer.advance(state.model, 1)
            before, after = map(self.config.iterations_by, (state.step, model.step))

            def update() -> tuple[Array, Array]:
                source = cast(Synthesizer, trainer.source)
                colors = self._update(before, source, victim(model.spec, model.live))
                return colors, state.history.at[after].set(colors)

            unchanged = (state.colors, state.history)
            return ColorState(model, *jax.lax.cond(after > before, update, lambda: unchanged))

        return jax.lax.fori_loop(0, steps, step, state)

    def _update(self, iteration: Array, synthesizer: Synthesizer, classifier: Classifier) -> Array:
        """Lines 6 and 9 to 12."""
        config, count = self.config, len(self.chosen)
        turns = jnp.arange(count) if config.color_classes == "all" else iteration[None]
        classes = jnp.flatnonzero(self.chosen, size=count)[turns % self.chosen.sum()]
        key, labels = (
            jax.random.fold_in(self._keys[1], iteration),
            classes.repeat(config.color_images),
        )
        attacker = (config.training.defense, config.color_attack_steps)
        gradient = color_gradient(key, synthesizer, classifier, labels, *attacker)
        return jnp.clip(synthesizer.colors - config.color_step * jnp.sign(gradient), 0, 1)


def spread_colors(
    key: PRNGKeyArray, synthesizer: Synthesizer, chosen: Bool[Array, " k"]
) -> Float[Array, "k 3"]:
    """Of many random starts, the one in which look-alike classes differ most in hue.

    The search pushes each colour outwards to a corner of the RGB cube, so two
    classes that start alike end alike, and nothing parts them again.
    """
    shapes = synthesizer.shapes
    starts = jax.random.uniform(key, (2**19 // len(shapes) ** 2 + 1, len(shapes), 3))
    starts = jnp.where(chosen[:, None], starts, synthesizer.colors)
    hues = starts - starts.mean(-1, keepdims=True)
    closeness = 1 / (((hues[:, :, None] - hues[:, None]) ** 2).sum(-1) + 1e-3)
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
) -> Float[Array, "k 3"]:
    """The adversarial loss's gradient through synthesis, with the perturbation held fixed."""
    recipe_key, attack_key = jax.random.split(key)

    def of_batch(batch: tuple[Recipe, PRNGKeyArray], real: Array) -> Array:
        recipes, keys = batch
        images, pullback = jax.vjp(
            lambda colors: dataclasses.replace(synthesizer, colors=colors).render(recipes),
            synthesizer.colors,
        )
        examples = Example(keys, images, recipes.label)
        points, follows = defense.worst_case(classifier, examples, steps)
        slopes = jax.grad(lambda x: jax.vmap(cross_entropy)(classifier.logits(x), examples) @ real)(
            points
        )
        return pullback(jnp.where(follows, slopes, 0))[0]

    drawn = synthesizer.draw(recipe_key, labels), jax.random.split(attack_key, len(labels))
    size = even_batch_size(len(labels), 2 * default_batch_size(synthesizer.image_size))
    return summed(of_batch, drawn, size)


class ColorResult(NamedTuple):
    standard: Standard
    classifier: Classifier
    history: Float[Array, "iterations+1 k 3"]

    def _repr_png_(self) -> bytes:
        return self.standard._repr_png_()


def optimize_colors(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    *,
    restarts: int = 1,
    **settings: Any,
) -> ColorResult:
    """Finds one colour for each pictogram while a model trains adversarially on them.

    `settings` are `ColorConfig`'s, `TrainConfig`'s and the defence's. With the same
    key and settings, `train_classifier` gives the equally trained baseline. Of several
    `restarts`, the one with the best robust accuracy on validation images is returned.
    """
    if restarts < 1:
        raise ValueError(f"restarts is {restarts}; give at least 1")
    config, synthesizer = ColorConfig().updated(settings), Synthesizer.create(standard, scenes)
    classes = standard.classes(config.optimized_classes)

    def run(index: int) -> tuple[Any, ColorResult]:
        search = ColorSearch.create(
            jax.random.fold_in(key, index) if index else key, standard, synthesizer, config, classes
        )
        state = search.advance(search.start(), search.steps)
        found = standard.with_colors(state.colors, classes)
        classifier = state.model.classifier
        score = (
            search.trainer_at(state.colors).validate(classifier)[0].mean() if restarts > 1 else 0
        )
        return score, ColorResult(found, classifier, state.history)

    return max(map(run, range(restarts)), key=lambda scored: scored[0])[1]
