"""The settings of a patch and of its optimiser."""

import dataclasses
from pathlib import Path
from typing import Any, TypedDict

from patch3d.core.setting_values import Range
from patch3d.core.settings import Settings, option, setting
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import DEFAULT_SIDE, Camera
from patch3d.rendering.rig import Rig


def side_setting() -> Any:
    """Declares the field `side`, for the settings that train a patch or for those that test one."""
    return option(DEFAULT_SIDE, "The patch's side, in the unit of distances.", 1e-6, 1e6)


@dataclasses.dataclass(frozen=True)
class PatchConfig(Settings):
    """The defaults are the best that we found. `PAPER_RECIPE` has the paper's."""

    steps: int = setting(400, "The steps of the patch's optimiser.", 1, 10**7)
    batch_size: int = setting(4, "The photos in each step.", 1, 2**16)
    learning_rate: float = setting(0.1, "Adam's rate, on the [0, 1] pixel scale.", 1e-9, 1)
    schedule: str = setting(
        "cosine", "How the learning rate falls.", choices=("constant", "cosine")
    )
    momentum: float = setting(0.6, "The decay rate of Adam's first moment.", 0, 0.999)
    coarse: float = setting(0.5, "The weight of steps on blurred gradients; 0 is plain Adam.", 0, 9)
    gradients: str = setting(
        "equal", "Whether each image's gradient is scaled to one size.", choices=("raw", "equal")
    )
    temperature: float = setting(
        10.0,
        "Images that meet the goal by more than this many logits count for little. "
        "With 1, the loss is -log p(goal met).",
        0.01,
        1e6,
    )
    hardest_of: int = setting(1, "Train on the hardest of so many poses for each image.", 1, 1000)
    resolution: int = setting(64, "The patch's side in texels, which are its own pixels.", 1, 2048)
    side: float = side_setting()
    shape: str = setting(
        "square", "The patch's outline: square, round, or an image that shows it.", path=True
    )
    smoothness: float = setting(0.0, "The weight of the patch's mean total variation.", 0, 1e6)
    palette: str | None = setting(None, "Printable colours, as in 000000,c1121c,white.")
    printability: float = setting(10.0, "The weight of the distance from the palette.", 0, 1e6)
    conditions: Conditions = Conditions()

    def rig(self, camera: Camera) -> Rig:
        """How this patch is seen through `camera`."""
        return Rig(camera, self.side, self.conditions)

    def unused(self) -> dict[str, str]:
        if self.palette is None:
            return {"printability": "there is no palette"}
        return {} if self.printability else {"palette": "printability is 0"}


class PatchKeywords(TypedDict, total=False):
    """The fields of `PatchConfig` and of its `Conditions`, as keywords."""

    steps: int
    batch_size: int
    learning_rate: float
    schedule: str
    momentum: float
    coarse: float
    gradients: str
    temperature: float
    hardest_of: int
    resolution: int
    side: float
    shape: str | Path
    smoothness: float
    palette: str | None
    printability: float
    light: Range | float
    patch_light: Range | float
    color_shift: float
    blur_px: Range | float
    noise: Range | float


PAPER_RECIPE: dict[str, Any] = {
    "steps": 200,
    "batch_size": 32,
    "learning_rate": 0.05,
    "schedule": "constant",
    "momentum": 0.9,
    "coarse": 0.0,
    "gradients": "raw",
    "temperature": 1.0,
}
"""The paper's steps and batch, with plain Adam on the target's log-probability."""
