"""What an attack declares about itself, so that it can be chosen by name."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxtyping import PRNGKeyArray

from artifact_design.attacks.base import Attack
from artifact_design.attacks.stages import Searching, Stage
from patch3d.goals import Goal, Misclassify
from patch3d.victims.classifier import Classifier

_MAX_RIVALS = 9  # AutoAttack's limit on the wrong classes that are tried in turn.
_GRADIENT_COST = 3  # A gradient takes about as long as so many forward passes.


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """Everything that an attack is built from.

    Attributes:
        name: The name of its stages.
        threat: What it may change: a `Linf` or `L2` ball, `Stickers`, or `MaskedStickers`.
        threat_kind: The name of that threat in results.
        goal: What it is to achieve. `target` is set if the goal uses one, and `truth` is not.
        steps: Its budget of steps or queries.
        settings: The values of the settings that its spec lists.
        key: For draws that all images share. Each `Example` brings a key of its own.
        classifier: The model that it will query.
        images: All the images under attack, as an array or a stream.
        passes: A randomised classifier's gradient is to be averaged over so many passes.
        mask: The user's mask for `MaskedStickers`, not yet checked.
        palette: The user's printable colours, not yet checked.
    """

    name: str
    threat: Any
    threat_kind: str
    goal: Goal
    steps: int
    settings: Mapping[str, Any]
    key: PRNGKeyArray
    classifier: Classifier
    images: Any
    passes: int = 1
    mask: Any = None
    palette: Any = None

    @property
    def image_size(self) -> tuple[int, ...]:
        return tuple(self.images.shape[1:3])

    @property
    def accepts_any_wrong_class(self) -> bool:
        """Whether the goal is the one for which attacks may try wrong classes in turn."""
        return type(self.goal) is Misclassify

    def digital_stage(self, attack: Attack, rival_rank: int | None = None) -> Stage:
        """The stage that runs `attack` on each image."""
        cost = _GRADIENT_COST * self.steps if attack.uses_gradient else self.steps
        return Searching(
            self.name, self.threat_kind, attack, cost, rival_rank=rival_rank, passes=self.passes
        )

    def stages_for_rivals(self, attack: Attack) -> list[Stage]:
        """One stage for each of the likeliest wrong classes, of which there are at most nine."""
        count = min(_MAX_RIVALS, self.classifier.num_classes - 1)
        return [self.digital_stage(attack, rival_rank=2 + index) for index in range(count)]

    def sticker_stage(self, attack: Attack, stickers: Any, cost: int) -> Stage:
        """The stage that runs `attack` under `stickers`, which is a `Placement` or a mask."""
        return Searching(self.name, self.threat_kind, attack, cost, stickers=stickers)

    def rival_notes(self) -> list[str]:
        """For `AttackSpec.notes`: says if there are fewer wrong classes than AutoAttack tries."""
        classes = self.classifier.num_classes
        if classes > _MAX_RIVALS:
            return []
        return [f"With {classes} classes there are {classes - 1} targets, not nine."]


def _no_notes(request: Request) -> list[str]:
    return []


@dataclasses.dataclass(frozen=True)
class AttackSpec:
    """An entry of `registry.ATTACKS`.

    Attributes:
        threat_kind: `NORM_BALL`, `STICKERS` or `MASKED_STICKERS`, of `threats.kinds`.
        build: Makes its stages. It must be quick, as it is also called to check the settings.
        needs_gradients: It cannot attack a model that has none.
        published_steps: Its paper's budget. A smaller one marks the result as unreliable.
        steps_setting: The setting that replaces that budget.
        settings: The other fields of `AttackConfig` that it reads, apart from its threat's.
        stays_within_threat: If not, no certificate of the threat stands beside its figure.
        notes: Says how it departs from its paper for this request.
    """

    threat_kind: str
    build: Callable[[Request], list[Stage]]
    needs_gradients: bool = True
    published_steps: int = 100
    steps_setting: str = "iterations"
    settings: tuple[str, ...] = ()
    stays_within_threat: bool = True
    notes: Callable[[Request], list[str]] = _no_notes

    @property
    def takes_inks(self) -> bool:
        """Whether it can keep its stickers to a palette."""
        return "sticker_colors" in self.settings
