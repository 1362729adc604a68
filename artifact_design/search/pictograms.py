"""The greedy search for pictograms that favour robustness (design paper, Section 4.2.1)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from artifact_design.signs.drawings import Drawing
from artifact_design.signs.standard import Standard
from artifact_design.training.config import MAX_STEPS, TrainConfig, TrainKeywords
from patch3d.core.settings import Settings, setting

Pool = dict[int, list[Drawing]]
"""The alternative pictograms by class index, each drawn on its sign's canvas."""

Judge = Callable[[str, Sequence[Standard]], Float[np.ndarray, "standards classes"]]
"""Gives each standard's robust accuracy by class. The name tells the calls apart."""


@dataclasses.dataclass(frozen=True)
class PictogramConfig(Settings):
    """The settings of the pictogram search."""

    pictogram_order: str = setting(
        "weakest",
        "The order in which classes get a pictogram: the least robust first, or random.",
        choices=("weakest", "random"),
    )
    pictogram_seeds: int = setting(5, "Models to train for each alternative pictogram.", 1, 100)
    pictogram_steps: int | None = setting(
        None,
        "Training steps of each model that judges a pictogram. Left out, as for the final models.",
        1,
        MAX_STEPS,
    )
    pictogram_choice: str = setting(
        "best",
        "Whether the original pictogram stays if no alternative beats it. The paper replaces it.",
        choices=("best", "replace"),
    )

    def training(self, final: TrainConfig) -> TrainConfig:
        """How the models that judge the alternatives train, given how the final models do."""
        if self.pictogram_steps is None:
            return final
        return final.updated({"steps": self.pictogram_steps, "epochs": None})


class PictogramKeywords(TrainKeywords, total=False):
    """`PictogramConfig`'s settings as keywords, with those of training."""

    pictogram_order: str
    pictogram_seeds: int
    pictogram_steps: int | None
    pictogram_choice: str


class Round(NamedTuple):
    """One class's turn in the search.

    Attributes:
        label: The class.
        before: The standard's mean robust accuracy on validation images, before this turn.
        scores: The same with each of the class's alternatives.
        choice: The index of the alternative that was taken, or None if the original stayed.
    """

    label: int
    before: float
    scores: list[float]
    choice: int | None


class PictogramResult(NamedTuple):
    """The standard with the chosen pictograms, and the classes' turns in their order."""

    standard: Standard
    rounds: list[Round]


def apply_rounds(standard: Standard, pool: Pool, rounds: Sequence[Round]) -> Standard:
    """The standard with those rounds' choices."""
    for turn in rounds:
        if turn.choice is not None:
            standard = standard.with_pictogram(turn.label, pool[turn.label][turn.choice])
    return standard


def greedy_search(
    key: PRNGKeyArray, standard: Standard, pool: Pool, config: PictogramConfig, judge: Judge
) -> PictogramResult:
    """Gives each class in turn its best alternative, given the choices for earlier classes."""
    (by_class,) = judge("original", [standard])
    if config.pictogram_order == "random":
        order = np.asarray(jax.random.permutation(key, len(by_class)))
    else:
        order = np.argsort(by_class, kind="stable")
    score = float(by_class.mean())
    rounds = []
    for label in order.tolist():
        if label not in pool:
            continue
        candidates = [standard.with_pictogram(label, drawing) for drawing in pool[label]]
        scores = judge(f"class_{label}", candidates).mean(1)
        best = int(scores.argmax())
        replaced = config.pictogram_choice == "replace" or scores[best] > score
        rounds.append(Round(label, score, scores.tolist(), choice=best if replaced else None))
        if replaced:
            standard = candidates[best]
            score = float(scores[best])
    return PictogramResult(standard, rounds)
