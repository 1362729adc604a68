"""The settings of the colour search: ours, and those of the design paper's Algorithm 1."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.search.color_limits import ColorLimits
from artifact_design.training.config import TrainConfig, TrainKeywords
from patch3d.core.errors import InputError
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, setting

LAST_WEIGHTS = "a colour search always keeps its last weights"


@dataclasses.dataclass(frozen=True)
class ColorConfig(Settings):
    """The defaults are our faster variant of the search. `ALGORITHM_1` has the paper's settings.

    Attributes:
        limits: The colours that the search may choose.
        training: How the model trains while the colours change.
    """

    color_iterations: int = setting(
        100, "Colour updates (Algorithm 1's T), at most one for each training step.", 1, 10**6
    )
    color_epochs: float | None = setting(
        None,
        "Epochs of training between colour updates (Algorithm 1's E). Left out, the steps are "
        "shared evenly.",
        1e-4,
        10**4,
    )
    color_step: float = setting(
        0.03, "How far a colour update moves each channel, on the [0, 1] scale.", 1e-6, 1
    )
    color_start: str = setting(
        "spread",
        "The colour search's first colours; spread keeps classes of one shape apart.",
        choices=("random", "grey", "spread"),
    )
    color_classes: str = setting(
        "all",
        "The classes that each colour update moves; the paper moves one.",
        choices=("one", "all"),
    )
    color_images: int = setting(
        12, "Images that a colour update attacks, of each class that it moves.", 1, 2**16
    )
    color_attack_steps: int = setting(3, "Steps of the attack in each colour update.", 1, 10**4)
    optimized_classes: Names | None = setting(
        None, "The classes to recolour, separated by commas. Left out, all."
    )
    free_regions: Names | None = setting(
        None, "The regions to recolour, as in symbol,ground. Left out, the standard says which."
    )
    limits: ColorLimits = ColorLimits()
    training: TrainConfig = TrainConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.color_epochs and (self.training.epochs or self.training.steps != TrainConfig.steps):
            raise InputError("color_epochs sets the length of training; leave out steps and epochs")

    def unused(self) -> dict[str, str]:
        return self.training.defense.unused_options()

    def in_steps(self, epoch_size: int) -> "ColorConfig":
        """A copy with any epochs turned into steps, for epochs of `epoch_size` images."""
        training = self.training.in_steps(epoch_size)
        if self.color_epochs:
            steps_between = max(round(self.color_epochs * epoch_size / training.batch_size), 1)
            training = training.updated({"steps": steps_between * self.color_iterations})
        return dataclasses.replace(self, color_epochs=None, training=training)

    @property
    def iterations(self) -> int:
        """`color_iterations`, but at most one for each training step."""
        return min(self.color_iterations, self.training.steps)

    def iterations_by(self, step: Array) -> Array:
        """How many iterations are due once `step` training steps are done."""
        steps_between = self.training.steps // self.iterations
        return jnp.minimum(step // steps_between, self.iterations)


class ColorKeywords(TrainKeywords, total=False):
    """`ColorConfig`'s settings as keywords."""

    color_iterations: int
    color_epochs: float | None
    color_step: float
    color_start: str
    color_classes: str
    color_images: int
    color_attack_steps: int
    optimized_classes: str | Sequence[str | int] | None
    free_regions: str | Sequence[str] | None
    min_contrast: float
    max_difference: float | None
    inks: str | Sequence[str] | None


_UNDER_BOTH_THREATS = {
    "min_contrast": 1.0,
    "color_classes": "one",
    "color_start": "random",
    "color_step": 0.01,
    "color_images": 2175,  # One class's share of the training split.
}
ALGORITHM_1: dict[str, dict[str, Any]] = {
    "digital": {
        **_UNDER_BOTH_THREATS,
        "defense": "score",
        "color_iterations": 600,
        "color_epochs": 0.5,
        "color_attack_steps": 100,
    },
    "physical": {
        **_UNDER_BOTH_THREATS,
        "defense": "doa",
        "color_iterations": 400,
        "color_epochs": 0.25,
        "color_attack_steps": 30,
        "batch_size": 256,
    },
}
"""The design paper's settings under each threat, as keywords for `optimize_colors`."""
