"""Reasons not to rely on a robust accuracy, and those of them that the predictions alone show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

_NEAR_CHANCE = 0.1  # An accuracy is near chance within this share of the way from there to 100%.
_COLLAPSED = 0.1  # A collapsed class has at most this accuracy.
_SIGNIFICANCE = 0.05
_NAMED_CLASSES = 5


class Caveat(NamedTuple):
    """A reason not to rely on a figure.

    Attributes:
        name: A few words, which stand beside the figure.
        explanation: Whole sentences, with the remedy where there is one.
        threat: The one threat whose figure it concerns, or None if it concerns them all.
    """

    name: str
    explanation: str
    threat: str | None = None


def accuracy_caveats(
    predictions: Int[np.ndarray, " n"], labels: Int[np.ndarray, " n"], class_names: Sequence[str]
) -> list[Caveat]:
    """Signs, in the predictions on unattacked images, of a model that is broken or misdescribed."""
    correct = predictions == labels
    if _is_near_chance(correct, len(class_names)):
        return [Caveat("accuracy near chance", _explain_chance(predictions, labels))]
    if collapsed := collapsed_classes(correct, labels, class_names):
        explanation = (
            f"With no attack at all, the model almost never recognises {collapsed}. "
            "The mean over all classes hides that; check those labels, or retrain the model."
        )
        return [Caveat("a collapsed class", explanation)]
    return []


def _is_near_chance(correct: Bool[np.ndarray, " n"], num_classes: int) -> bool:
    chance = 1 / num_classes
    luck = 2 * np.sqrt(chance * (1 - chance) / len(correct))  # Two standard errors of guessing.
    limit = chance + max(_NEAR_CHANCE * (1 - chance), luck)
    return bool(not correct.all() and correct.mean() <= limit)


def _explain_chance(predictions: np.ndarray, labels: np.ndarray) -> str:
    finding = (
        f"With no attack, only {np.sum(predictions == labels)} of {len(labels)} images are "
        "classified correctly, which is near chance."
    )
    if np.mean(predictions == labels + 1) > 0.5:
        return (
            f"{finding} Most predictions are one above their label, so the model probably has a "
            "background class first; give class_names that begin with one, and label by name."
        )
    return (
        f"{finding} Likely causes are labels in another order than the model's outputs (a "
        "background class first shifts them all), a wrong mean, std or input_size, a model that "
        "expects BGR, the wrong output of several, or untrained weights."
    )


def collapsed_classes(
    correct: Bool[np.ndarray, " n"], labels: Int[np.ndarray, " n"], class_names: Sequence[str]
) -> str:
    """In words, the classes with almost no correct image, where bad luck cannot explain that.

    Each class is tested against the accuracy on all the others, by a binomial test with
    Bonferroni's correction. The result is empty if no class has collapsed.
    """
    from scipy.special import bdtr  # Slow to import.

    classes, members, totals = np.unique(labels, return_inverse=True, return_counts=True)
    counts = np.bincount(members, correct).astype(int)
    # Laplace's estimate, as a few images that are all correct do not show a certain success.
    on_others = (counts.sum() - counts + 1) / (len(labels) - totals + 2)
    is_unlikely = bdtr(counts, totals, on_others) < _SIGNIFICANCE / len(classes)
    collapsed = np.flatnonzero(is_unlikely & (counts <= _COLLAPSED * totals))
    words = [
        f"{class_names[classes[i]].partition(',')[0]!r} ({counts[i]} of {totals[i]})"
        for i in collapsed[:_NAMED_CLASSES]
    ]
    if len(collapsed) > _NAMED_CLASSES:
        words.append(f"{len(collapsed) - _NAMED_CLASSES} more classes")
    return ", ".join(words)
