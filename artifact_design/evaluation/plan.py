"""From an evaluation's settings to its goal, its threats and its stages."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from artifact_design.attacks.registry import ATTACKS, ChosenAttack
from artifact_design.attacks.spec import Request
from artifact_design.attacks.stages import Stage
from artifact_design.evaluation.config import AttackConfig
from artifact_design.threats.kinds import MASKED_STICKERS, NORM_BALL
from artifact_design.threats.stickers import MaskedStickers, Stickers
from patch3d.core.errors import InputError
from patch3d.goals import Goal
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """An evaluation that is yet to run. Making one checks that its parts go together.

    Attributes:
        config: The settings.
        key: The source of every random draw.
        classifier: The model that the attacks query.
        images: Checked images, as an array or a stream.
        mask: For `rp2`, booleans (h, w) that are true under the stickers.
        palette: For the `rp2` attacks, rows of RGB: the only colours that stickers may have.
    """

    config: AttackConfig
    key: PRNGKeyArray
    classifier: Classifier
    images: Any
    mask: Any = None
    palette: Any = None

    def __post_init__(self) -> None:
        recipes = [attack.spec for attack in self.config.members]
        needs_mask = any(spec.threat_kind == MASKED_STICKERS for spec in recipes)
        if needs_mask != (self.mask is not None):
            raise InputError("the attack rp2 and a mask go together; give both or neither")
        if self.has_palette and not any(spec.takes_inks for spec in recipes):
            raise InputError("a palette applies only to the rp2 attacks; add one, or leave it out")
        gradient_free = [name for name, spec in ATTACKS.items() if not spec.needs_gradients]
        for attack in self.config.members:
            if attack.spec.needs_gradients:
                instead = f"choose the attack {' or '.join(gradient_free)}"
                self.classifier.require_gradients(f"the attack {attack.name}", instead)

    @property
    def has_palette(self) -> bool:
        return self.palette is not None

    @property
    def goal(self) -> Goal:
        """The goal with its target. Each image's label is yet to be given to it."""
        goal_type = self.config.goal_type
        if self.config.target is None or not goal_type.uses_target:
            return goal_type()
        return goal_type(target=np.int32(self.classifier.class_index(self.config.target)))

    def threat_of(self, attack: ChosenAttack) -> Any:
        """What the attack may change in these images."""
        if attack.spec.threat_kind == NORM_BALL:
            return self.config.ball
        if attack.spec.threat_kind == MASKED_STICKERS:
            return MaskedStickers()
        return Stickers.covering(self.config.area, self.images.shape[1:3], attack.sticker_count)

    def stages(self, name: str | None = None) -> list[Stage]:
        """The stages of all the attacks, in order. Unless `name` is given, each has its own."""
        return [
            stage
            for attack, request in self._requests(name)
            for stage in attack.spec.build(request)
        ]

    def notes(self) -> tuple[str, ...]:
        """How the attacks depart from their papers, for this model and goal."""
        notes = (
            note for attack, request in self._requests() for note in attack.spec.notes(request)
        )
        return tuple(dict.fromkeys(notes))

    def at_budget(self, budget: float) -> "Plan":
        """The same with another epsilon or, for stickers, another area."""
        config = self.config.updated({self.config.budget_name: budget})
        return dataclasses.replace(self, config=config)

    def curve_stages(self, budgets: Sequence[float] | np.ndarray) -> list[Stage]:
        """The attacks at each budget in turn, named by it: an image that falls stays fallen."""
        if not len(budgets) or (np.diff(budgets) <= 0).any():
            raise InputError(f"budgets is {tuple(budgets)}; give them in increasing order")
        return [
            stage
            for budget in budgets
            for stage in self.at_budget(float(budget)).stages(name=repr(float(budget)))
        ]

    def _requests(self, name: str | None = None) -> Iterator[tuple[ChosenAttack, Request]]:
        config = self.config
        goal = self.goal
        for attack in config.members:
            request = Request(
                name=name or attack.name,
                threat=self.threat_of(attack),
                threat_kind=config.threat_kind(attack, self.has_palette),
                goal=goal,
                steps=config.steps_of(attack),
                settings={setting: getattr(config, setting) for setting in attack.spec.settings},
                key=self.key,
                classifier=self.classifier,
                images=self.images,
                passes=config.passes,
                mask=self.mask,
                palette=self.palette,
            )
            yield attack, request


def check_curve(config: AttackConfig, has_palette: bool) -> None:
    """Refuses attacks that have no one budget for a curve to vary."""
    threats = config.by_threat(has_palette)
    if len(threats) > 1 or MASKED_STICKERS in threats:
        raise InputError(
            f"attacks is {','.join(config.attacks)!r}; a curve needs attacks of one threat, "
            "with epsilon or area as their budget"
        )
