"""The settings of an evaluation: which attacks run, within what limits, and to what end."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from artifact_design.attacks.digital.square import PUBLISHED_QUERIES
from artifact_design.attacks.registry import (
    ATTACKS,
    ChosenAttack,
    choose_attacks,
    known_names,
    standard_name,
)
from artifact_design.threats.budgets import (
    area_setting,
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.kinds import NORM_BALL, STICKERS
from artifact_design.threats.norms import Norm
from patch3d.core.errors import InputError
from patch3d.core.names import hint
from patch3d.core.setting_values import ClassChoice, Names
from patch3d.core.settings import Settings, option
from patch3d.goals import GOALS, Goal

_RAND_PASSES = 20


@dataclasses.dataclass(frozen=True)
class AttackConfig(Settings):
    """Which attacks to run. The defaults are the published budgets."""

    area: float = area_setting()
    norm: str = norm_setting()
    epsilon: float = epsilon_setting()
    attacks: Names = option(("autoattack",), f"Attacks, separated by commas: {known_names()}.")
    iterations: int | None = option(
        None,
        "The steps of each gradient attack. Left out: 100, but 30 for roa and 500 for universal.",
        1,
        10**5,
    )
    square_queries: int = option(PUBLISHED_QUERIES, "The proposals of the Square attack.", 1, 10**7)
    sticker_colors: str = option(
        "any", "The colours of the rp2 attacks' stickers.", choices=("any", "black_and_white")
    )
    printability: float = option(
        0.0,
        "The weight of RP2's printability score. Stickers keep to a palette without it.",
        0,
        10**6,
    )
    universal_target: ClassChoice | None = option(
        None,
        "The class that the universal patch imitates, when any wrong class counts as a success: "
        "an index or a name. Left out, the first class.",
    )
    order: str = option(
        "cumulative",
        "Whether an attack gets only the images that earlier ones of its threat left.",
        choices=("cumulative", "independent"),
    )
    goal: str | None = option(
        None,
        f"What the attacks try to do: {', '.join(GOALS)}. Left out, it is imitate if there is a "
        "target, and otherwise misclassify.",
    )
    target: ClassChoice | None = option(
        None, "The class that the attacks try to make the model predict: an index or a name."
    )

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)
        choose_attacks(self.attacks)
        if self.goal_name not in GOALS:
            raise InputError(f"goal is {self.goal!r}; {hint(self.goal_name, GOALS)}")
        if self.goal_type.uses_target and self.target is None:
            raise InputError(
                f"goal is {self.goal_name}, which needs a target; give a class's index or name"
            )

    @property
    def goal_name(self) -> str:
        """`goal`, or the one that is implied if it is left out."""
        return self.goal or ("misclassify" if self.target is None else "imitate")

    @property
    def goal_type(self) -> type[Goal]:
        return GOALS[self.goal_name]

    @property
    def ball(self) -> Norm:
        """The digital threat."""
        return digital_threat(self.norm, self.epsilon)

    @property
    def given(self) -> list[str]:
        """The attacks and ensembles as named."""
        return [standard_name(name) for name in self.attacks]

    @property
    def members(self) -> tuple[ChosenAttack, ...]:
        """The single attacks, in order."""
        return choose_attacks(self.attacks)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the single attacks, in order."""
        return tuple(attack.name for attack in self.members)

    @property
    def passes(self) -> int:
        """The passes over which a randomised model's gradient is averaged."""
        return _RAND_PASSES if "autoattack_rand" in self.given else 1

    @property
    def budget_name(self) -> str:
        """The setting that a curve of these attacks varies."""
        return "epsilon" if self.members[0].spec.threat_kind == NORM_BALL else "area"

    def steps_of(self, attack: ChosenAttack) -> int:
        """The attack's budget of steps or queries."""
        return getattr(self, attack.spec.steps_setting) or attack.spec.published_steps

    def threat_kind(self, attack: ChosenAttack, has_palette: bool) -> str:
        """The name of the attack's threat in results."""
        return attack.threat_kind(has_inks=has_palette or self.sticker_colors != "any")

    def by_threat(self, has_palette: bool) -> dict[str, list[ChosenAttack]]:
        """The single attacks, under their threats' names in results."""
        groups: dict[str, list[ChosenAttack]] = {}
        for attack in self.members:
            groups.setdefault(self.threat_kind(attack, has_palette), []).append(attack)
        return groups

    def unused(self) -> dict[str, str]:
        reasons = self._unused_by_attacks()
        threat_kinds = {attack.spec.threat_kind for attack in self.members}
        if NORM_BALL not in threat_kinds:
            reasons |= dict.fromkeys(["norm", "epsilon"], "no digital attack runs")
        if STICKERS not in threat_kinds:
            reasons["area"] = "no attack places stickers"
        if self.goal_type.uses_target:
            reasons["universal_target"] = "the goal has a target of its own"
        else:
            reasons["target"] = f"the goal {self.goal_name} has no target"
        return reasons

    def _unused_by_attacks(self) -> dict[str, str]:
        """The settings that some registered attack reads, and none of the chosen ones."""
        readers: dict[str, list[str]] = {}
        for name, spec in ATTACKS.items():
            for setting in (spec.steps_setting, *spec.settings):
                readers.setdefault(setting, []).append(name)
        for attack in self.members:
            for setting in (attack.spec.steps_setting, *attack.spec.settings):
                readers.pop(setting, None)
        return {
            setting: f"none of the attacks that use it runs ({', '.join(names)})"
            for setting, names in readers.items()
        }

    def unused_inks(self, has_palette: bool) -> dict[str, str]:
        """As `unused`, for what depends on the palette, which is not among these settings."""
        if self.sticker_colors != "any":
            return dict.fromkeys(["palette", "printability"], "the stickers are black and white")
        return {} if has_palette else {"printability": "there is no palette"}

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Its default weight, 1, was how stickers kept to a palette, which now needs no weight."""
        return {"printability": 0.0} if stored.get("printability") == 1 else {}
