"""Training a classifier on a standard, in one call."""

from typing import Unpack

from jaxtyping import PRNGKeyArray

from artifact_design.defenses.training.recipe import TrainingRecipe
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.config import (
    UNDER_EACH_DEFENSE,
    TrainConfig,
    TrainKeywords,
    with_defense,
)
from artifact_design.training.trainer import Trainer, TrainState
from patch3d.core.keywords import lists_settings


@lists_settings(*UNDER_EACH_DEFENSE)
def train_classifier(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    defense: TrainingRecipe | str | None = None,
    *,
    config: TrainConfig = TrainConfig(),
    **settings: Unpack[TrainKeywords],
) -> TrainState:
    """Trains a model from scratch, on freshly synthesised signs in the training scenes.

    Args:
        key: The source of the first weights, the images and the attacks' draws.
        standard: The signs to learn.
        scenes: Where the signs appear, or a source for `load_scenes`. Left out, the `paper` ones.
        defense: A recipe such as `DOADefense(area=0.1)`, or a name such as `"doa"`. Left out, it is
            the config's, which is `pgd` by default.
        config: The settings to start from.
        settings: Changes to `config`, listed below. Each defence takes only its own, with its own
            defaults. One that would have no effect is an error.

    Returns:
        The final state, whose `classifier` is the trained model.
    """
    config = config.with_keywords(
        with_defense(settings, defense), TrainConfig.unused_without_validation
    )
    source = Synthesizer.create(standard, as_scenes(scenes, standard))
    trainer = Trainer.create(key, source, standard.class_names, config)
    return trainer.advance(trainer.start(), trainer.steps)
