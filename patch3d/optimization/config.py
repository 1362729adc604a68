"""The settings of a patch and of its optimiser."""

import dataclasses
from typing import Any

from patch3d.core.settings import Settings, setting
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import DEFAULT_SIDE


@dataclasses.dataclass(frozen=True)
class PatchConfig(Settings):
    """The defaults are the best that we found. `PAPER_RECIPE` has the paper's."""

    steps: int = setting(400, "Optimiser steps.", 1, 10**7)
    batch_size: int = setting(4, "Images in each step.", 1, 2**16)
    learning_rate: float = setting(0.1, "Adam's rate, on the [0, 1] pixel scale.", 1e-9, 1)
    schedule: str = setting("cosine", "How that rate falls.", choices=("constant", "cosine"))
    momentum: float = setting(0.6, "Adam's first decay rate.", 0, 0.999)
    coarse: float = setting(0.5, "The weight of steps on blurred gradients; 0 is plain Adam.", 0, 9)
    gradients: str = setting(
        "equal", "Whether each image's gradient is scaled to one size.", choices=("raw", "equal")
    )
    temperature: float = setting(
        10.0, "Images beyond this logit margin count for little; 1 gives -log p(target).", 0.01, 1e6
    )
    hardest_of: int = setting(1, "Train on the hardest of so many poses for each image.", 1, 1000)
    resolution: int = setting(64, "The patch's side in texels.", 1, 2048)
    side: float = setting(
        DEFAULT_SIDE, "The patch's side, in the unit of distances.", 1e-6, 1e6, evaluation=True
    )
    shape: str = setting("square", "square, round, or an image of the outline.", path=True)
    smoothness: float = setting(0.0, "The weight of the mean total variation.", 0, 1e6)
    palette: str | None = setting(None, "Printable colours, as in 000000,c1121c,white.")
    printability: float = setting(10.0, "The weight of the palette's mean score.", 0, 1e6)
    conditions: Conditions = Conditions()

    def unused(self) -> dict[str, str]:
        if self.palette is None:
            return {"printability": "there is no palette"}
        return {} if self.printability else {"palette": "printability is 0"}


PAPER_RECIPE: dict[str, Any] = {
    **{"steps": 200, "batch_size": 32, "learning_rate": 0.05, "schedule": "constant"},
    **{"momentum": 0.9, "coarse": 0.0, "gradients": "raw", "temperature": 1.0},
}
"""The paper's steps and batch, with plain Adam on the target's log-probability."""
