"""The attacks by name, and the stages that each name stands for."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from artifact_design.attacks import losses
from artifact_design.attacks.base import Attack
from artifact_design.attacks.digital.apgd import APGD
from artifact_design.attacks.digital.fab import FAB
from artifact_design.attacks.digital.pgd import PGD
from artifact_design.attacks.digital.square import Square
from artifact_design.attacks.physical.placement import Placement
from artifact_design.attacks.physical.rp2 import RP2
from artifact_design.attacks.physical.universal import universal_patch
from artifact_design.evaluation.stages import (
    INK_STICKERS,
    MASKED_STICKERS,
    NORM_BALL,
    STICKERS,
    Searching,
    Stage,
)
from artifact_design.threats.budgets import (
    area_setting,
    default_epsilon,
    digital_threat,
    epsilon_setting,
    norm_setting,
)
from artifact_design.threats.norms import Norm
from artifact_design.threats.stickers import MaskedStickers, Stickers
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.settings import Names, Settings, option
from patch3d.victims.classifier import Classifier

DIGITAL = ("pgd", "apgd_ce", "apgd_dlr", "apgd_t", "fab_t", "square")
ENSEMBLES = {
    "autoattack": ("apgd_ce", "apgd_t", "fab_t", "square"),
    "autoattack_rand": ("apgd_ce", "apgd_dlr"),
}
_PHYSICAL = r"roa|roa_gradient|rp2|rp2_[1-9]\d?|universal"
_NAMES = ", ".join(
    [*ENSEMBLES, *DIGITAL, "roa, roa_gradient, rp2, rp2_<count> (as rp2_4), universal"]
)
_MAX_TARGETS, _RAND_PASSES = 9, 20
_BLACK_AND_WHITE = ((0, 0, 0), (1, 1, 1))


def published_steps(name: str) -> int:
    """The steps that a gradient attack takes in its paper."""
    return {"roa": 30, "roa_gradient": 30, "universal": 500}.get(name, 100)


@dataclasses.dataclass(frozen=True)
class AttackConfig(Settings):
    """Which attacks to run. The defaults are the published budgets."""

    area: float = area_setting()
    norm: str = norm_setting()
    epsilon: float = epsilon_setting()
    attacks: Names = option(("autoattack",), f"Attacks, separated by commas: {_NAMES}.")
    iterations: int | None = option(
        None, "Steps of each gradient attack. Left out: 100, ROA 30, universal 500.", 1, 10**5
    )
    square_queries: int = option(5000, "Proposals of the Square attack.", 1, 10**7)
    sticker_colors: str = option("any", "RP2's colours.", choices=("any", "black_and_white"))
    printability: float = option(
        0.0,
        "The weight of RP2's printability score. Stickers keep to a palette without it.",
        0,
        10**6,
    )
    universal_target: str | None = option(
        None, "The universal patch's target: an index or a name. Left out, the first class."
    )
    order: str = option(
        "cumulative",
        "Whether an attack gets only the images that earlier ones of its threat left.",
        choices=("cumulative", "independent"),
    )

    def __post_init__(self) -> None:
        default_epsilon(self)
        super().__post_init__()
        digital_threat(self.norm, self.epsilon)
        for name in self.names:
            if name not in DIGITAL and not re.fullmatch(_PHYSICAL, name):
                raise InputError(f"there is no attack {name!r}; choose among {_NAMES}")

    @property
    def ball(self) -> Norm:
        """The digital threat."""
        return digital_threat(self.norm, self.epsilon)

    @property
    def given(self) -> list[str]:
        """The attacks and ensembles as named."""
        return [name.lower().replace("-", "_") for name in self.attacks]

    @property
    def names(self) -> tuple[str, ...]:
        """The single attacks, in order."""
        return tuple(dict.fromkeys(n for name in self.given for n in ENSEMBLES.get(name, [name])))

    @property
    def passes(self) -> int:
        return _RAND_PASSES if "autoattack_rand" in self.given else 1

    @property
    def budget_name(self) -> str:
        """The setting that a curve of these attacks varies."""
        return "epsilon" if self.names[0] in DIGITAL else "area"

    def unused(self) -> dict[str, str]:
        threats = set(self.threats())
        reasons: dict[str, str] = {}
        if NORM_BALL not in threats:
            reasons |= dict.fromkeys(["norm", "epsilon"], "no digital attack runs")
        if not threats & {STICKERS, INK_STICKERS}:
            reasons["area"] = "no attack places stickers"
        if not any(name.startswith("rp2") for name in self.names):
            reasons |= dict.fromkeys(["sticker_colors", "printability"], "no rp2 attack runs")
        if self.names == ("square",):
            reasons["iterations"] = "Square counts square_queries instead"
        if "square" not in self.names:
            reasons["square_queries"] = "the attack square does not run"
        if "universal" not in self.names:
            reasons["universal_target"] = "the attack universal does not run"
        return reasons

    def unused_inks(self, has_palette: bool) -> dict[str, str]:
        """As `unused`, for what depends on the palette, which is not among these settings."""
        if self.sticker_colors != "any":
            return dict.fromkeys(["palette", "printability"], "the stickers are black and white")
        return {} if has_palette else {"printability": "there is no palette"}

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Its default weight, 1, was how stickers kept to a palette, which now needs no weight."""
        return {"printability": 0.0} if stored.get("printability") == 1 else {}

    def threat_of(self, name: str, has_palette: bool = False) -> str:
        """The threat within which a single attack searches."""
        if name in DIGITAL:
            return NORM_BALL
        if name == "rp2":
            return MASKED_STICKERS
        has_inks = has_palette or self.sticker_colors != "any"
        return INK_STICKERS if has_inks and name.startswith("rp2") else STICKERS

    def threats(self, has_palette: bool = False) -> dict[str, str]:
        """Each threat that the attacks cover, with the attacker's limits in words."""
        inked = "stickers in the palette's inks" if has_palette else "stickers"
        inked = inked if self.sticker_colors == "any" else "black and white stickers"
        area = f"on about {100 * self.area:g}% of the image"
        limits = {
            NORM_BALL: self.ball.in_words,
            STICKERS: f"stickers {area}",
            INK_STICKERS: f"{inked} {area}",
            MASKED_STICKERS: f"{inked} under the given mask",
        }
        threats = (self.threat_of(name, has_palette) for name in self.names)
        return {threat: limits[threat] for threat in threats}

    def notes(self, num_classes: int) -> tuple[str, ...]:
        """What changes for a model with few classes."""
        notes = []
        if num_classes == 2 and {"apgd_t", "apgd_dlr"} & set(self.names):
            notes.append("The DLR loss needs three classes, so APGD used the plain margin instead.")
        elif num_classes == 3 and "apgd_t" in self.names:
            notes.append("Targeted DLR needs four classes, so APGD-T used untargeted DLR instead.")
        if num_classes <= _MAX_TARGETS and {"apgd_t", "fab_t"} & set(self.names):
            notes.append(
                f"With {num_classes} classes there are {num_classes - 1} targets, not nine."
            )
        return tuple(notes)

    def stages(
        self,
        key: PRNGKeyArray,
        classifier: Classifier,
        images: Any,
        mask: Any = None,
        palette: Any = None,
    ) -> list[Stage]:
        """The stages for attacking `images`. `mask` and `palette` are RP2's."""
        if (mask is None) == ("rp2" in self.names):
            raise InputError("the attack rp2 and a mask go together; give both or neither")
        if palette is not None and not any(name.startswith("rp2") for name in self.names):
            raise InputError("a palette applies only to the rp2 attacks; add one, or leave it out")
        for name in (name for name in self.names if name != "square"):
            classifier.require_gradients(f"the attack {name}", "choose the attack square")
        stages: list[Stage] = []
        for name in self.names:
            if name in DIGITAL:
                stages += self._digital(name, classifier.num_classes)
            elif name == "universal":
                steps, target = self.iterations or published_steps(name), self.universal_target or 0
                stages.append(universal_patch(key, classifier, images, self.area, target, steps))
            else:
                stages.append(self._stickers(name, images.shape[1:], mask, palette))
        return stages

    def _digital(self, name: str, classes: int) -> Iterator[Stage]:
        norm, steps = self.ball, self.iterations or published_steps(name)
        dlr = losses.dlr if classes > 2 else losses.margin
        attacks: dict[str, tuple[Attack, bool]] = {
            "pgd": (PGD(norm, steps, max(2.5 / steps, 0.25) * self.epsilon), False),
            "apgd_ce": (APGD(norm, steps), False),
            "apgd_dlr": (APGD(norm, steps, dlr), False),
            "apgd_t": (APGD(norm, steps, losses.targeted_dlr if classes > 3 else dlr), classes > 3),
            "fab_t": (FAB(norm, steps), True),
            "square": (Square(norm, self.square_queries), False),
        }
        attack, targeted = attacks[name]
        cost = 3 * steps if attack.uses_gradient else self.square_queries
        for rank in range(2, 2 + (min(_MAX_TARGETS, classes - 1) if targeted else 1)):
            yield Searching(name, NORM_BALL, attack, cost, rank, passes=self.passes)

    def _stickers(self, name: str, image_shape: tuple[int, ...], mask: Any, palette: Any) -> Stage:
        shape, channels = image_shape[:2], image_shape[2]
        threat = self.threat_of(name, has_palette=palette is not None)
        steps = self.iterations or published_steps(name)
        if name.startswith("roa"):
            candidates = 5 if name == "roa_gradient" else None
            placement = Placement.for_images(Stickers.covering(self.area, shape), shape, candidates)
            return Searching(
                name, threat, PGD(placement.threat, steps, 0.01), 500, stickers=placement
            )
        inks = _inks(palette if self.sticker_colors == "any" else _BLACK_AND_WHITE, channels)
        if name != "rp2":
            count = int(name.removeprefix("rp2_"))
            placement = Placement.for_images(Stickers.covering(self.area, shape, count), shape)
            attack = RP2(PGD(placement.threat, steps, 0.1), inks, self.printability)
            return Searching(name, threat, attack, 500 * count, stickers=placement)
        mask = np.asarray(mask)
        if mask.shape != shape or not np.isin(mask, (0, 1)).all() or not mask.any():
            raise InputError(
                f"got a mask of shape {mask.shape}; give booleans of shape {shape}, "
                "true under the stickers"
            )
        attack = RP2(PGD(MaskedStickers(), steps, 0.1), inks, self.printability)
        return Searching(name, threat, attack, 300, stickers=mask.astype(bool))


def _inks(palette: Any, channels: int) -> Any:
    """The palette, checked, as it shows in images of so many channels."""
    if palette is None:
        return None
    colors = np.asarray(palette, np.float32)
    if (
        colors.ndim != 2
        or colors.shape[1] != 3
        or not colors.size
        or not ((colors >= 0) & (colors <= 1)).all()
    ):
        raise InputError(f"got a palette of shape {colors.shape}; give rows of RGB in [0, 1]")
    return jnp.asarray(colors) if channels == 3 else luma(colors)
