"""The result of an evaluation."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from artifact_design.evaluation.caveats import Caveat


@dataclasses.dataclass(frozen=True, eq=False)
class AttackResult:
    """Each image's worst case. An attack succeeds if it meets the goal: by default, a wrong class.

    Attributes:
        adversarial: Floats (n, h, w, c): the first successful image found, or the original.
        predictions: The class of each of those (-1 for NaN), from a plain float32 pass.
        benign: Correct before any attack.
        robust: Correct before any attack, and no attack succeeded.
        exempt: The image's label is the goal's target, so it was not attacked. It is robust if it
            is benign.
        by_threat: By threat, such as `digital` or `stickers`: robust to its attacks.
        survived: By attack, in order: robust to it and to those of its threat before it or, if
            they ran independently, to it alone.
        broken_by: The attack that found `adversarial`, or "".
        covered: By sticker attack, the mean share of an image under its stickers.
        caveats: Reasons not to rely on `robust`. `warnings` has them as sentences.
        notes: Departures from the standard recipe.
    """

    adversarial: Any
    predictions: Int[np.ndarray, " n"]
    benign: Bool[np.ndarray, " n"]
    robust: Bool[np.ndarray, " n"]
    exempt: Bool[np.ndarray, " n"]
    by_threat: dict[str, np.ndarray]
    survived: dict[str, np.ndarray]
    broken_by: np.ndarray
    covered: dict[str, float]
    caveats: tuple[Caveat, ...]
    notes: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(caveat.explanation for caveat in self.caveats))
