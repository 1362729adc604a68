"""Running stages in turn, and keeping each image's worst case."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from artifact_design.attacks import reliability
from artifact_design.attacks.base import Example
from artifact_design.attacks.stages import Attempt, Stage
from patch3d.core import plots
from patch3d.core.batching import (
    Memo,
    Progress,
    blocks,
    default_batch_size,
    even_batch_size,
    no_memo,
    no_progress,
)
from patch3d.core.checks import as_float, check_labels
from patch3d.core.classifier import Classifier, top_class
from patch3d.core.devices import device_count
from patch3d.core.errors import InputError
from patch3d.core.photos import check_photos

MAX_BYTES = 8 * 2**30
_BLOCK = 16  # Batches whose attack states are on the device together.


@dataclasses.dataclass(frozen=True, eq=False)
class AttackResult:
    """Each image's worst case.

    Attributes:
        adversarial: Floats (n, h, w, 3): the first misclassified image found, or the original.
        predictions: The class of each of those (-1 for NaN), from a plain float32 pass.
        benign: Correct before any attack.
        robust: Correct before and after every attack.
        survived: By attack, in order: correct after it and those before it or,
            if they ran independently, after it alone.
        broken_by: The attack that found `adversarial`, or "".
        covered: By sticker attack, the mean share of an image under its stickers.
        warnings: Reasons why `robust` may be too high.
        notes: Departures from the standard recipe.
    """

    adversarial: Any
    predictions: Int[np.ndarray, " n"]
    benign: Bool[np.ndarray, " n"]
    robust: Bool[np.ndarray, " n"]
    survived: dict[str, np.ndarray]
    broken_by: np.ndarray
    covered: dict[str, float]
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def _repr_png_(self) -> bytes:
        shown = np.argsort(self.broken_by == "", kind="stable")[:8]
        titles = [
            self.broken_by[i] or ("robust" if self.robust[i] else "already wrong") for i in shown
        ]
        heading = f"{self.robust.sum()} of {self.robust.size} robust" + ", unreliable" * bool(
            self.warnings
        )
        return plots.gallery([list(self.adversarial[shown])], [titles], heading=heading)


def plain_logits(classifier: Classifier, images: ArrayLike) -> np.ndarray:
    """Logits at full float32 precision, which accelerators do not use by default."""
    with jax.default_matmul_precision("float32"):
        return np.asarray(classifier(images))


def predict(classifier: Classifier, images: ArrayLike) -> np.ndarray:
    return np.array(top_class(jnp.asarray(plain_logits(classifier, images))))


def _in_memory(shape: tuple[int, ...]) -> np.ndarray:
    if 4 * np.prod(shape) > MAX_BYTES:
        raise InputError(
            f"{shape[0]:,} adversarial images of {shape[1]} x {shape[2]} pixels exceed the limit "
            f"of {MAX_BYTES >> 30} GiB in memory; attack fewer at a time, or use eval.py"
        )
    return np.empty(shape, np.float32)


def run_stages(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Float[ArrayLike, "n h w 3"],
    labels: Int[ArrayLike, " n"],
    stages: Sequence[Stage],
    independent: bool = False,
    progress: Progress = no_progress,
    memo: Memo = no_memo,
    store: Any = None,
) -> AttackResult:
    """Attacks each image until it is broken or, if `independent`, with every attack.

    An image's keys depend on its index and the attack's name alone, so neither
    the batching nor the other attacks change its draws. `progress` counts to
    images times the stages' costs. `store`, if given, takes the adversarial images.
    """
    clean = check_photos(images)
    truth, count = check_labels(labels, len(clean), classifier.num_classes), len(clean)
    size = even_batch_size(count, _BLOCK * device_count() * default_batch_size(clean.shape[1:3]))
    adversarial = _in_memory(clean.shape) if store is None else store
    predictions = np.empty(count, np.int32)
    broken_by, benign = np.full(count, "", object), np.empty(count, bool)
    survived = {stage.name: np.empty(count, bool) for stage in stages}
    covered: dict[str, list[float]] = {}
    evidence = reliability.Evidence(count)

    for rows in blocks(count, size):
        start, kept = rows[0], rows[-1] + 1 - rows[0]  # The others only fill the last block.
        block, real = np.array(as_float(clean[rows]), np.float32), slice(start, start + kept)
        logits = plain_logits(classifier, block)
        worst, predictions[real] = block[:kept].copy(), top_class(jnp.asarray(logits))[:kept]
        benign[real] = predictions[real] == truth[real]
        examples = Example(key, jnp.asarray(block), jnp.asarray(truth[rows]))
        repeats: Counter[str] = Counter()
        for index, stage in enumerate(stages):
            repeats[stage.name] += 1
            if repeats[stage.name] == 1:
                unbroken = predictions[real] == truth[real]
                survived[stage.name][real] = benign[real] if independent else unbroken
            pending = np.pad(survived[stage.name][real], (0, size - kept))
            if pending.any():
                salt = zlib.crc32(f"{stage.name} {repeats[stage.name]}".encode()) >> 1
                keyed = examples._replace(key=_image_keys(jax.random.fold_in(key, salt), rows))
                attempt = memo(
                    f"{start}-{index}",
                    partial(_confirmed, stage, classifier, keyed, pending, logits),
                )
                tried, won = start + np.flatnonzero(pending), attempt["won"]
                evidence.add(stage, tried, attempt, fresh=predictions[tried] == truth[tried])
                survived[stage.name][tried[won]] = False
                first = predictions[tried[won]] == truth[tried[won]]
                fallen = tried[won][first]
                worst[fallen - start], broken_by[fallen] = attempt["adversarial"][first], stage.name
                predictions[fallen] = attempt["predictions"][won][first]
                if "covered" in attempt:
                    covered.setdefault(stage.name, []).extend(attempt["covered"])
            progress(kept * stage.cost)
        adversarial[real] = worst

    warnings = reliability.model_warnings(classifier, block[: min(kept, 8)], logits)
    return AttackResult(
        adversarial=adversarial,
        predictions=predictions,
        benign=benign,
        robust=predictions == truth,
        survived=survived,
        broken_by=broken_by,
        covered={name: float(np.mean(shares)) for name, shares in covered.items()},
        warnings=(*warnings, *evidence.warnings(predictions)),
    )


_image_keys = jax.jit(jax.vmap(jax.random.fold_in, (None, 0)))


def _confirmed(
    stage: Stage, classifier: Classifier, examples: Example, pending: np.ndarray, logits: np.ndarray
) -> Attempt:
    """The outcome for the pending images, with the adversarial images of those that fell."""
    attempt = stage.run(classifier, examples, pending, logits)
    moved = (attempt["adversarial"] != np.asarray(examples.image))[pending].any()
    found = plain_logits(classifier, attempt["adversarial"]) if moved else logits
    attempt["predictions"] = np.array(top_class(jnp.asarray(found)))
    attempt["won"] = attempt["predictions"] != np.asarray(examples.label)
    attempt = {name: values[pending] for name, values in attempt.items()}
    return attempt | {"adversarial": attempt["adversarial"][attempt["won"]]}
