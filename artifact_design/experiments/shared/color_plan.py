"""The settings of a colour search, resolved against one standard."""

import dataclasses
from typing import Any, Self

from artifact_design.experiments.shared.standard_inputs import StandardInputs
from artifact_design.search.color_config import ColorConfig
from artifact_design.search.constraints import Constraints
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.numbering import epoch_size


@dataclasses.dataclass(frozen=True, eq=False)
class ColorPlan:
    """What a colour search starts from, and what it may change.

    Attributes:
        standard: The standard to start from, in which the regions to recolour are marked free.
        classes: The labels of the signs to recolour.
        config: Its length is in steps, so that a model trained without a search can share it.
    """

    standard: Standard
    classes: list[int]
    config: ColorConfig

    @classmethod
    def create(cls, source: StandardInputs, config: ColorConfig) -> Self:
        """Looks up the regions and classes that `config` names, and turns its epochs into steps."""
        standard = source.standard.with_free(config.free_regions)
        scenes_per_blank = source.scenes.blurs.shape[1]
        return cls(
            standard=standard,
            classes=standard.classes(config.optimized_classes),
            config=config.in_steps(epoch_size(len(standard.signs), scenes_per_blank)),
        )

    def updated(self, **settings: Any) -> Self:
        """Returns a copy with other values for some settings of `config`."""
        return dataclasses.replace(self, config=self.config.updated(settings))

    def constraints(self) -> Constraints:
        """Returns the colours that the limits allow."""
        return Constraints.create(self.standard, self.config.limits, self.classes)

    def check_limits(self) -> None:
        """Raises `InputError` now, and not after hours of training, if no colours are allowed."""
        self.constraints()
