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

from artifact_design.evaluation import reliability
from artifact_design.evaluation.caveats import Caveat, accuracy_caveats
from artifact_design.evaluation.stages import Attempt, Searching, Stage
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, even_batch_size, index_blocks
from patch3d.core.checks import as_float, check_labels
from patch3d.core.errors import InputError
from patch3d.core.hooks import Memo, Progress, no_memo, no_progress
from patch3d.core.sharding import device_count
from patch3d.data.photos import check_photos
from patch3d.goals.goal import verdicts
from patch3d.goals.misclassify import Misclassify
from patch3d.victims.classifier import Classifier, top_class
from patch3d.victims.victim import precise_outputs

MAX_BYTES = 8 * 2**30
_BLOCK = 16  # Batches whose attack states are on the device together.
_PROBED = 8  # Images with which the model is probed for randomness.


@dataclasses.dataclass(frozen=True, eq=False)
class AttackResult:
    """Each image's worst case.

    Attributes:
        adversarial: Floats (n, h, w, c): the first misclassified image found, or the original.
        predictions: The class of each of those (-1 for NaN), from a plain float32 pass.
        benign: Correct before any attack.
        robust: Correct before and after every attack.
        by_threat: By threat, such as `digital` or `stickers`: correct before and after its attacks.
        survived: By attack, in order: correct after it and those of its threat before it or,
            if they ran independently, after it alone.
        broken_by: The attack that found `adversarial`, or "".
        covered: By sticker attack, the mean share of an image under its stickers.
        caveats: Reasons not to rely on `robust`. `warnings` has them as sentences.
        notes: Departures from the standard recipe.
    """

    adversarial: Any
    predictions: Int[np.ndarray, " n"]
    benign: Bool[np.ndarray, " n"]
    robust: Bool[np.ndarray, " n"]
    by_threat: dict[str, np.ndarray]
    survived: dict[str, np.ndarray]
    broken_by: np.ndarray
    covered: dict[str, float]
    caveats: tuple[Caveat, ...]
    notes: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(caveat.explanation for caveat in self.caveats))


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
    images: Float[ArrayLike, "n h w c"],
    labels: Int[ArrayLike, " n"],
    stages: Sequence[Stage],
    independent: bool = False,
    progress: Progress = no_progress,
    memo: Memo = no_memo,
    store: Any = None,
) -> AttackResult:
    """Attacks each image until each threat has broken it or, if `independent`, with every attack.

    An image's keys depend on its index and the attack's name alone, so neither
    the batching nor the other attacks change its draws. `progress` counts to
    images times the stages' costs. `store`, if given, takes the adversarial images.
    """
    clean = check_photos(images)
    truth = check_labels(labels, len(clean), classifier.num_classes)
    adversarial = _in_memory(clean.shape) if store is None else store
    tally = _Tally(truth, stages, independent)

    for rows in index_blocks(len(clean), _block_size(clean.shape, memo)):
        real = np.unique(rows)  # The other rows only fill the last block.
        block = np.array(as_float(clean[rows]), np.float32)
        logits = precise_outputs(classifier, block)
        worst = block[: len(real)].copy()
        tally.begin(real, np.asarray(top_class(jnp.asarray(logits)))[: len(real)])
        examples = Example(key, jnp.asarray(block), Misclassify(jnp.asarray(truth[rows])))
        repeats: Counter[str] = Counter()
        for index, stage in enumerate(stages):
            repeats[stage.name] += 1
            if repeats[stage.name] == 1:
                tally.admit(stage, real)
            pending = np.pad(tally.survived[stage.name][real], (0, len(rows) - len(real)))
            if pending.any():
                salt = zlib.crc32(f"{stage.name} {repeats[stage.name]}".encode()) >> 1
                keyed = examples._replace(key=_image_keys(jax.random.fold_in(key, salt), rows))
                # Another processor may round a verdict differently, and so leave other images.
                step = f"{real[0]}-{index}-{zlib.crc32(pending.tobytes())}"
                attempt = memo(step, partial(_confirmed, stage, classifier, keyed, pending, logits))
                fallen, pictures = tally.record(stage, rows[pending], attempt)
                worst[fallen - real[0]] = pictures
            progress(len(real) * stage.cost)
        adversarial[real[0] : real[-1] + 1] = worst

    caveats = [
        *reliability.model_caveats(classifier, block[: min(len(real), _PROBED)], logits),
        *accuracy_caveats(tally.clean_predictions, truth, classifier.class_names),
        *reliability.nan_caveats(tally.predictions),
    ]
    for threat, evidence in tally.evidence.items():
        caveats += evidence.caveats(threat)
    return AttackResult(
        adversarial=adversarial,
        predictions=tally.predictions,
        benign=tally.clean_predictions == truth,
        robust=tally.predictions == truth,
        by_threat=tally.by_threat,
        survived=tally.survived,
        broken_by=tally.broken_by,
        covered={name: float(np.mean(shares)) for name, shares in tally.covered.items()},
        caveats=tuple(caveats),
    )


def _block_size(shape: tuple[int, ...], memo: Memo) -> int:
    """A resumed evaluation keeps the size that it began with, so that its saved steps still fit."""
    limit = _BLOCK * device_count() * default_batch_size(shape[1:3])
    return int(memo("block", lambda: {"size": np.array(even_batch_size(shape[0], limit))})["size"])


class _Tally:
    """The verdicts so far on every image. The attributes are as in `AttackResult`."""

    def __init__(self, labels: np.ndarray, stages: Sequence[Stage], independent: bool) -> None:
        count = len(labels)
        self.labels = labels
        self.independent = independent
        self.clean_predictions = np.empty(count, np.int32)
        self.predictions = np.empty(count, np.int32)
        self.broken_by = np.full(count, "", object)
        self.by_threat = {stage.threat: np.empty(count, bool) for stage in stages}
        self.survived = {stage.name: np.empty(count, bool) for stage in stages}
        self.covered: dict[str, list[float]] = {}
        self.evidence = {threat: reliability.Evidence(count) for threat in self.by_threat}

    def begin(self, images: np.ndarray, predictions: np.ndarray) -> None:
        """Takes the predictions on these images before any attack."""
        self.clean_predictions[images] = self.predictions[images] = predictions
        for robust in self.by_threat.values():
            robust[images] = predictions == self.labels[images]

    def admit(self, stage: Stage, images: np.ndarray) -> None:
        """Marks those of the images that the stage's attack is to try."""
        benign = self.clean_predictions[images] == self.labels[images]
        unbroken = self.by_threat[stage.threat][images]
        self.survived[stage.name][images] = benign if self.independent else unbroken

    def record(
        self, stage: Stage, tried: np.ndarray, attempt: Attempt
    ) -> tuple[np.ndarray, np.ndarray]:
        """Takes an attempt's outcome. Returns the images that it broke first, and its pictures."""
        robust_to_threat = self.by_threat[stage.threat]
        self.evidence[stage.threat].add(stage, tried, attempt, fresh=robust_to_threat[tried])
        if "covered" in attempt:
            self.covered.setdefault(stage.name, []).extend(attempt["covered"])
        broken = tried[attempt["won"]]
        robust_to_threat[broken] = self.survived[stage.name][broken] = False
        is_first = self.predictions[broken] == self.labels[broken]
        fallen = broken[is_first]
        self.broken_by[fallen] = stage.name
        self.predictions[fallen] = attempt["predictions"][attempt["won"]][is_first]
        return fallen, attempt["adversarial"][is_first]


_image_keys = jax.jit(jax.vmap(jax.random.fold_in, (None, 0)))


def _confirmed(
    stage: Stage, classifier: Classifier, examples: Example, pending: np.ndarray, logits: np.ndarray
) -> Attempt:
    """The outcome for the pending images, with the adversarial images of those that fell."""

    def judged(attempt: Attempt) -> Attempt:
        moved = (attempt["adversarial"] != np.asarray(examples.image)).any((1, 2, 3)) & pending
        outputs = precise_outputs(classifier, attempt["adversarial"]) if moved.any() else logits
        predictions = np.array(top_class(jnp.asarray(outputs)))
        won = np.array(verdicts(examples.goal, jnp.asarray(outputs)))
        return attempt | {"moved": moved, "predictions": predictions, "won": won}

    attempt = judged(stage.run(classifier, examples, pending, logits))
    # A search may have stopped at a point that was wrong only by the rounding of its own pass.
    # Such an image gets its whole budget, in the precision that judges it.
    unconfirmed = attempt["moved"] & ~attempt["won"]
    if isinstance(stage, Searching) and unconfirmed.any() and not classifier.randomized:
        with jax.default_matmul_precision("float32"):
            second = judged(stage.run(classifier, examples, unconfirmed, logits, stop_early=False))
        for name in ("adversarial", "predictions", "won"):
            attempt[name][unconfirmed] = second[name][unconfirmed]
    attempt = {name: values[pending] for name, values in attempt.items()}
    return attempt | {"adversarial": attempt["adversarial"][attempt["won"]]}
