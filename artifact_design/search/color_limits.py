"""The settings that keep a searched colour legible, familiar or printable."""

import dataclasses

from patch3d.core.color import parse_palette
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ColorLimits(Settings):
    """The colours that a search may choose. `Constraints` applies them to a standard."""

    min_contrast: float = setting(
        3.0,
        "The least WCAG contrast of a searched colour with what lies around it, also for "
        "colour-blind people; 1 is no limit.",
        1,
        21,
    )
    max_difference: float | None = setting(
        None, "The greatest CIELAB distance of a searched colour from the original.", 0, 1000
    )
    inks: Names | None = setting(
        None, "The only colours that the search may use, as in 000000,c1121c,navy."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inks:
            parse_palette(",".join(self.inks))  # Refuses a word that is not a colour.
