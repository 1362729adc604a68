"""The attacks by name. To add one, write its `AttackSpec` in a new file, and list it here."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from artifact_design.attacks.digital import apgd, fab, pgd, square
from artifact_design.attacks.physical import roa, rp2, universal
from artifact_design.attacks.spec import AttackSpec
from artifact_design.threats.kinds import INK_STICKERS, NORM_BALL, STICKERS
from patch3d.core.errors import InputError

ATTACKS: dict[str, AttackSpec] = {
    "pgd": pgd.SPEC,
    "apgd_ce": apgd.CROSS_ENTROPY,
    "apgd_dlr": apgd.DLR,
    "apgd_t": apgd.TARGETED,
    "fab_t": fab.SPEC,
    "square": square.SPEC,
    "roa": roa.EXHAUSTIVE,
    "roa_gradient": roa.GRADIENT_GUIDED,
    "rp2": rp2.UNDER_MASK,
    "rp2_<count>": rp2.PLACED,
    "universal": universal.SPEC,
}
"""In a name that ends in `_<count>`, the user writes the number of stickers, from 1 to 99."""

ENSEMBLES: dict[str, tuple[str, ...]] = {
    "autoattack": ("apgd_ce", "apgd_t", "fab_t", "square"),
    "autoattack_rand": ("apgd_ce", "apgd_dlr"),
}


class ChosenAttack(NamedTuple):
    """A single attack that the user has named."""

    name: str
    spec: AttackSpec
    sticker_count: int = 1

    def threat_kind(self, has_inks: bool) -> str:
        """Its threat's name in results. `has_inks` says that the user has limited the colours."""
        if has_inks and self.spec.takes_inks and self.spec.threat_kind == STICKERS:
            return INK_STICKERS
        return self.spec.threat_kind


def known_names() -> str:
    """The ensembles and attacks, for help and errors."""
    return f"{', '.join([*ENSEMBLES, *ATTACKS])} (a count is written as in rp2_4)"


def standard_name(name: str) -> str:
    """The spelling that the registry uses: `APGD-CE` becomes `apgd_ce`."""
    return name.lower().replace("-", "_")


def choose_attacks(names: Iterable[str]) -> tuple[ChosenAttack, ...]:
    """The distinct single attacks, in order, that names of attacks and ensembles stand for."""
    singles = [single for name in map(standard_name, names) for single in _members(name)]
    return tuple(_choose(name) for name in dict.fromkeys(singles))


def is_digital(name: str) -> bool:
    """Whether the named attack, or all of the named ensemble, searches a ball around the image."""
    return all(attack.spec.threat_kind == NORM_BALL for attack in choose_attacks([name]))


def _members(name: str) -> tuple[str, ...]:
    return ENSEMBLES.get(name, (name,))


def _choose(name: str) -> ChosenAttack:
    counted = re.fullmatch(r"(?P<stem>.+)_(?P<count>[1-9]\d?)", name)
    if counted and (spec := ATTACKS.get(f"{counted['stem']}_<count>")):
        return ChosenAttack(name, spec, int(counted["count"]))
    if name not in ATTACKS or name.endswith("<count>"):
        raise InputError(f"there is no attack {name!r}; choose among {known_names()}")
    return ChosenAttack(name, ATTACKS[name])
