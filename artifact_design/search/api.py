"""The colour search and the pictogram search, each in one call."""

import dataclasses
from pathlib import Path
from typing import NamedTuple, Unpack

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from artifact_design.defenses.training.recipe import TrainingRecipe
from artifact_design.search.color_config import LAST_WEIGHTS, ColorConfig, ColorKeywords
from artifact_design.search.colors import ColorSearch, ColorState
from artifact_design.search.pictogram_files import load_pool
from artifact_design.search.pictogram_judge import judge_by_training
from artifact_design.search.pictograms import (
    PictogramConfig,
    PictogramKeywords,
    PictogramResult,
    Pool,
    greedy_search,
)
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.training.config import UNDER_EACH_DEFENSE, TrainConfig, with_defense
from patch3d.core.errors import InputError
from patch3d.core.keywords import lists_settings
from patch3d.core.settings import Settings
from patch3d.victims.classifier import Classifier


class ColorResult(NamedTuple):
    """What `optimize_colors` returns.

    Attributes:
        standard: The standard in its new colours.
        classifier: The model that trained while they changed.
        history: The free regions' first colours, and those after each iteration, as RGB in [0, 1].
    """

    standard: Standard
    classifier: Classifier
    history: Float[Array, "history free 3"]


@lists_settings(ColorConfig(), *UNDER_EACH_DEFENSE)
def optimize_colors(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    *,
    restarts: int = 1,
    defense: TrainingRecipe | str | None = None,
    config: ColorConfig = ColorConfig(),
    **settings: Unpack[ColorKeywords],
) -> ColorResult:
    """Finds a legible colour for each free region (design paper, Algorithm 1).

    A model trains adversarially on the signs. At even intervals, the defence attacks fresh images,
    and each colour takes a step that lowers the model's loss on them. With the same key and
    training settings, `train_classifier` gives the equally trained baseline.

    Args:
        key: The source of the first colours, the first weights, the images and the attacks' draws.
        standard: The signs to recolour.
        scenes: Where the signs appear, or a source for `load_scenes`. Left out, the `paper` ones.
        restarts: How many searches to run. The one whose model is most robust on validation images
            is returned.
        defense: A training recipe, or its name. Left out, it is the config's.
        config: The settings to start from.
        settings: Changes to `config`, listed below; `ALGORITHM_1` has the paper's. Each defence
            takes only its own, with its own defaults. One that would have no effect is an error.

    Returns:
        The recoloured standard, the model that trained alongside it, and the colours on the way.
    """
    if restarts < 1:
        raise InputError(f"restarts is {restarts}; give at least 1")
    unused = {"validations": LAST_WEIGHTS}
    if restarts == 1:
        unused["validation_steps"] = LAST_WEIGHTS
    config = config.with_keywords(with_defense(settings, defense), lambda _: unused)
    standard = standard.with_free(config.free_regions)
    classes = standard.classes(config.optimized_classes)
    loaded_scenes = as_scenes(scenes, standard)

    def run(restart: int) -> tuple[ColorSearch, ColorState]:
        restart_key = jax.random.fold_in(key, restart) if restart else key
        search = ColorSearch.create(restart_key, standard, loaded_scenes, config, classes)
        return search, search.advance(search.start(), search.steps)

    def robust_accuracy(finished: tuple[ColorSearch, ColorState]) -> float:
        search, state = finished
        robust, _ = search.trainer_at(state.colors).validate(state.model.classifier)
        return float(robust.mean())

    _, best = run(0) if restarts == 1 else max(map(run, range(restarts)), key=robust_accuracy)
    recolored = standard.with_colors(best.colors, classes)
    return ColorResult(recolored, best.model.classifier, best.history)


@dataclasses.dataclass(frozen=True)
class _PictogramSettings(Settings):
    search: PictogramConfig
    training: TrainConfig


@lists_settings(PictogramConfig(), *UNDER_EACH_DEFENSE)
def optimize_pictograms(
    key: PRNGKeyArray,
    standard: Standard,
    pool: Pool | str | Path = "icons",
    scenes: Scenes | str | None = None,
    *,
    defense: TrainingRecipe | str | None = None,
    config: PictogramConfig = PictogramConfig(),
    training: TrainConfig = TrainConfig(),
    **settings: Unpack[PictogramKeywords],
) -> PictogramResult:
    """Chooses a pictogram for one class after another (design paper, Section 4.2.1).

    Several models train on each alternative, and the one with the best mean robust accuracy on
    validation images is taken.

    Args:
        key: The source of the classes' order, if that is random, and of the models' training.
        standard: The signs whose pictograms may change.
        pool: The alternatives for each class, or a source for `load_pool`.
        scenes: Where the signs appear, or a source for `load_scenes`. Left out, the `paper` ones.
        defense: A training recipe, or its name. Left out, it is that of `training`.
        config: The search's settings to start from.
        training: The models' training settings to start from.
        settings: Changes to `config` and `training`, listed below. Each defence takes only its own,
            with its own defaults. One that would have no effect is an error.

    Returns:
        The standard with the chosen pictograms, and each class's scores and choice.
    """
    both = _PictogramSettings(config, training).with_keywords(with_defense(settings, defense))
    if not isinstance(pool, dict):
        pool = load_pool(standard, pool)
    order_key, train_key = jax.random.split(key)
    judge = judge_by_training(train_key, as_scenes(scenes, standard), both.search, both.training)
    return greedy_search(order_key, standard, pool, both.search, judge)
