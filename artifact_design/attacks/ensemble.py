"""Running attacks in turn on the images that are still classified correctly."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from artifact_design.attacks.base import Attack, Example
from artifact_design.attacks.search import search
from patch3d.core.batching import Progress, default_batch_size, even_batch_size, no_progress
from patch3d.core.checks import as_float, check_images, check_labels
from patch3d.core.classifier import Classifier, top_class


@dataclasses.dataclass(frozen=True, eq=False)
class AttackResult:
    adversarial: Float[np.ndarray, "n h w 3"]
    benign: Bool[np.ndarray, " n"]
    robust: Bool[np.ndarray, " n"]


def predict(classifier: Classifier, images: ArrayLike) -> np.ndarray:
    """Top-1 classes from a plain pass at full float32 precision."""
    with jax.default_matmul_precision("float32"):
        return np.array(top_class(classifier(images)))


def run_attacks(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Float[ArrayLike, "n h w 3"],
    labels: Int[ArrayLike, " n"],
    attacks: Sequence[Attack],
    progress: Progress = no_progress,
) -> AttackResult:
    """The per-image worst case over `attacks`, each success confirmed by a plain pass."""
    adversarial = np.array(as_float(check_images(images)), np.float32)
    truth = check_labels(labels, len(adversarial), classifier.num_classes)
    batch_size = default_batch_size(adversarial.shape[1:3])
    size = even_batch_size(len(truth), 8 * batch_size)
    benign, robust = np.empty((2, len(truth)), bool)
    for start in range(0, len(truth), size):
        rows = np.minimum(np.arange(start, start + size), len(truth) - 1)
        block = adversarial[rows]
        benign[rows] = pending = predict(classifier, block) == truth[rows]
        for index, attack in enumerate(attacks):
            keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, index), rows)
            examples = Example(keys, jnp.asarray(block), jnp.asarray(truth[rows]))
            block = np.asarray(
                search(attack, classifier, examples, pending, batch_size).adversarial
            )
            pending = pending & (predict(classifier, block) == truth[rows])
        adversarial[rows], robust[rows] = block, pending
        progress(min(size, len(truth) - start))
    return AttackResult(adversarial, benign, robust)
