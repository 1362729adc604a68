"""The settings of the design experiment, and the cells that they ask for."""

import dataclasses

from artifact_design.defenses.training.dajat import DAJATDefense
from artifact_design.experiments.shared.assessment import AssessmentSettings
from artifact_design.experiments.shared.cells import (
    ARMS,
    ARMS_AFTER_SEARCH,
    DAJAT_ARMS,
    SEARCHING_ARMS,
    UNCHANGED_ARMS,
    Cell,
)
from artifact_design.experiments.shared.held_out import attacked_images_setting
from artifact_design.experiments.shared.seeds import seeds_setting
from artifact_design.experiments.shared.standard_inputs import StandardSettings
from artifact_design.search.color_config import ColorConfig
from artifact_design.search.pictograms import PictogramConfig
from artifact_design.training.config import TrainConfig
from patch3d.core.errors import InputError
from patch3d.core.names import listed
from patch3d.core.setting_values import Names, Numbers
from patch3d.core.settings import Settings, setting
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.runner.experiment import seed_setting

_DAJAT_BATCH_SIZE = 128


@dataclasses.dataclass(frozen=True)
class DesignSettings(Settings):
    """Every arm is trained for every architecture, number of changed classes and seed."""

    seed: int = seed_setting()
    seeds: int = seeds_setting()
    test_images: int = attacked_images_setting()
    arms: Names = setting(
        ("original", "optimized"), f"The designs to compare: any of {', '.join(ARMS)}."
    )
    counts: Numbers | None = setting(
        None, "How many classes a design changes, as in 1,3,7. Left out, all.", 1, 10**4
    )
    other_architectures: Names | None = setting(
        None, "Further networks with which to repeat the whole comparison."
    )
    pictograms: str | None = setting(
        None,
        "Search these pictograms before the colours: icons, fonts, or a folder of either.",
        path=True,
    )
    dajat_steps: int = setting(
        23_789, f"Steps of {_DAJAT_BATCH_SIZE} images for the arms that train with DAJAT.", 1, 10**7
    )
    source: StandardSettings = StandardSettings()
    assessment: AssessmentSettings = AssessmentSettings()
    search: ColorConfig = ColorConfig()
    pictogram_search: PictogramConfig = PictogramConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "arms", listed(self.arms, ARMS, "arm"))
        if self.other_architectures:
            others = listed(self.other_architectures, ARCHITECTURES, "architecture")
            object.__setattr__(self, "other_architectures", others)
        if "pictograms" in self.arms and not self.pictograms:
            raise InputError(
                "pictograms is missing; give icons, fonts or a folder, for the pictogram search"
            )
        after_search = ARMS_AFTER_SEARCH.intersection(self.arms)
        if after_search and "optimized" not in self.arms:
            raise InputError(f"the arm {min(after_search)} needs the arm optimized; add it")

    @property
    def architectures(self) -> Names:
        """Every network to train, beginning with `--architecture`."""
        names = (self.search.training.architecture, *(self.other_architectures or ()))
        return tuple(dict.fromkeys(names))

    def cells(self, changeable_classes: int) -> list[Cell]:
        """Returns the cells in the report's order, for a design that may change so many classes."""
        counts = sorted(set(self.counts or [changeable_classes]))
        if max(counts) > changeable_classes or any(count != int(count) for count in counts):
            raise InputError(
                f"counts is {self.counts}; give whole numbers up to {changeable_classes}"
            )
        return [
            Cell(architecture, arm, int(count))
            for architecture in self.architectures
            for arm in ARMS
            if arm in self.arms
            for count in ([0] if arm in UNCHANGED_ARMS else counts)
        ]

    def training_of(self, cell: Cell, common: TrainConfig) -> TrainConfig:
        """Returns how a cell's models train, given how the arms without DAJAT do.

        DAJAT keeps its own recipe, except where the run asks for smaller batches or a shorter
        attack. It trains within the run's digital budget: the defence's, or else the attacks'.
        """
        if cell.arm not in DAJAT_ARMS:
            return common.updated({"architecture": cell.architecture})
        given = common.values()
        attack = self.assessment.attack
        published_steps = DAJATDefense.attack_steps
        defense = DAJATDefense(
            norm=given.get("train_norm", attack.norm),
            epsilon=given.get("train_epsilon", attack.epsilon),
            attack_steps=min(given.get("attack_steps", published_steps), published_steps),
        )
        return TrainConfig(
            architecture=cell.architecture,
            steps=self.dajat_steps,
            batch_size=min(common.batch_size, _DAJAT_BATCH_SIZE),
            validation_steps=common.validation_steps,
            defense=defense,
        )

    def unused(self) -> dict[str, str]:
        reasons = {"budgets": "this experiment draws no curve"}
        if SEARCHING_ARMS.isdisjoint(self.arms):
            reasons |= dict.fromkeys(self._only_for_color_search(), "no arm searches for colours")
        elif "optimized" not in self.arms:
            reasons["color_start"] = "the arm static starts from grey"
        if DAJAT_ARMS.isdisjoint(self.arms):
            reasons["dajat_steps"] = "no arm trains with DAJAT"
        if not self.pictograms:
            reasons |= dict.fromkeys(self.pictogram_search.declared(), "pictograms is missing")
        return reasons

    def ignored(self, training: bool = True) -> dict[str, str]:
        reasons = super().ignored(training)
        has_dajat = not DAJAT_ARMS.isdisjoint(self.arms)
        if training and has_dajat and "train_epsilon" not in self.declared():
            # DAJAT then trains within the attacks' digital budget, even if no such attack runs.
            reasons.pop("norm", None)
            reasons.pop("epsilon", None)
        return reasons

    def _only_for_color_search(self) -> list[str]:
        names = [name for name in self.search.declared() if name.startswith("color_")]
        if self.search.color_epochs:  # These two then set the length of every arm's training.
            return [name for name in names if name not in ("color_epochs", "color_iterations")]
        return names
