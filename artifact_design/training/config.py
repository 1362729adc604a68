"""The settings of training."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self, TypedDict

import optax

from artifact_design.defenses.training import DEFENSES
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.defenses.training.recipe import TrainingRecipe
from patch3d.core.errors import InputError
from patch3d.core.settings import Settings, setting, variant
from patch3d.models.networks.architectures import ARCHITECTURES

MAX_STEPS = 10**7


@dataclasses.dataclass(frozen=True)
class TrainConfig(Settings):
    """How a model is trained. The defence brings its optimiser, schedule and weight averaging."""

    architecture: str = setting("resnet18", "The network to train.", choices=ARCHITECTURES)
    steps: int = setting(12_000, "Optimiser steps for each model.", 1, MAX_STEPS)
    epochs: float | None = setting(
        None, "The length of each model's training in epochs, in place of steps.", 1e-3, 10**5
    )
    batch_size: int = setting(512, "Images in each training step.", 2, 2**16)
    learning_rate: float | None = setting(
        None, "The peak learning rate. Left out, it is the defence's own.", 1e-9, 100
    )
    weight_decay: float = setting(
        5e-4, "Weight decay: SGD adds this multiple of the weights to their gradient.", 0, 1
    )
    validations: int = setting(
        0, "How many times to validate, keeping the best weights. With 0, the last stay.", 0, 10**4
    )
    validation_steps: int = setting(40, "Steps of the defence's attack when validating.", 1, 1000)
    defense: TrainingRecipe = variant(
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
        ignored_by_defense = self.defense.unused_options()
        return {name: reason for name, reason in ignored_by_defense.items() if name in declared}

    def unused_without_validation(self) -> dict[str, str]:
        """What is unused besides, for a caller that does not validate the finished model."""
        return {} if self.validations else {"validation_steps": "validations is 0"}

    def in_steps(self, epoch_size: int) -> Self:
        """A copy with any `epochs` turned into `steps`, for epochs of `epoch_size` images."""
        if self.epochs is None:
            return self
        steps = math.ceil(self.epochs * epoch_size / self.batch_size)
        return self.updated({"epochs": None, "steps": steps})

    def optimizer(self) -> optax.GradientTransformation:
        """The defence's optimiser, for this length of training."""
        peak = self.learning_rate or self.defense.peak_rate
        return self.defense.optimizer(self.steps, peak, self.weight_decay)


class TrainKeywords(TypedDict, total=False):
    """`TrainConfig`'s settings as keywords, with those of the built-in defences."""

    architecture: str
    steps: int
    epochs: float | None
    batch_size: int
    learning_rate: float | None
    weight_decay: float
    validations: int
    validation_steps: int
    # The threat. A function that only trains takes each of these by either name.
    norm: str
    epsilon: float | None
    area: float
    train_norm: str
    train_epsilon: float | None
    train_area: float
    # Several defences.
    attack_steps: int
    beta: float
    # The defences doa and joint.
    clean_share: float
    reach: float
    training_stickers: int
    training_stride: int
    training_candidates: int | None
    attacked_share: float
    digital_steps: int
    # The defence dajat.
    views: int
    weight_perturbation: float
    flips: float
    # The defence ibp.
    ramp: float
    clean_weight: float
    sparsity: float


UNDER_EACH_DEFENSE = tuple(TrainConfig(defense=recipe()) for recipe in DEFENSES.values())
"""Configs that between them declare all of `TrainKeywords`."""


def with_defense(
    keywords: Mapping[str, Any], defense: TrainingRecipe | str | None
) -> dict[str, Any]:
    """A caller's keywords, with its `defense` among them if it gave one."""
    return dict(keywords) if defense is None else {"defense": defense, **keywords}
