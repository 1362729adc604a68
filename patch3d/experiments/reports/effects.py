"""What a patch does to the model's predictions, whether or not its target wins."""

import numpy as np
from jaxtyping import Int

from patch3d.core.statistics import Rate, rate


def effects(
    predictions: Int[np.ndarray, "n trials"],
    without_patch: Int[np.ndarray, " n"],
    labels: Int[np.ndarray, " n"] | None,
) -> dict[str, Rate]:
    """The share of predictions that the patch `changed` and, given labels, both accuracies."""
    rates = {"changed": rate(predictions != without_patch[:, None])}
    if labels is not None:
        rates["accuracy_with_patch"] = rate(predictions == labels[:, None])
        rates["accuracy_without_patch"] = rate(without_patch == labels)
    return rates


HEADINGS = {
    "changed": "Predictions changed by the patch",
    "accuracy_with_patch": "Accuracy with the patch",
    "accuracy_without_patch": "Accuracy without the patch",
}
