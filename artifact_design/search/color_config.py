"""The settings of the colour search: ours, and those of the paper's Algorithm 1."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.search.color_limits import ColorLimits
from artifact_design.training.trainer import TrainConfig
from patch3d.core.errors import InputError
from patch3d.core.settings import Names, Settings, setting

LAST_WEIGHTS = "a colour search always keeps its last weights"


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
    optimized_classes: Names | None = setting(
        None, "The classes to change, separated by commas. Left out, all."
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
    "min_contrast": 1.0,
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
