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
from jaxtyping import PRNGKeyArray

from artifact_design.attacks.stages import Stage
from artifact_design.defenses.inference import InferenceDefense, Judgement
from artifact_design.evaluation import reliability
from artifact_design.evaluation.caveats import accuracy_caveats
from artifact_design.evaluation.judging import Outcome, meets, run_and_judge
from artifact_design.evaluation.result import AttackResult
from artifact_design.evaluation.tally import Tally, joined
from artifact_design.threats.threat import Example
from patch3d.core.batching import (
    MAX_BYTES_IN_MEMORY,
    default_batch_size,
    even_batch_size,
    index_blocks,
)
from patch3d.core.checks import as_float, check_labels
from patch3d.core.errors import InputError
from patch3d.core.hooks import Arrays, Memo, Progress, no_memo, no_progress
from patch3d.core.sharding import device_count
from patch3d.data.photos import check_photos
from patch3d.goals import Goal, Misclassify

_BLOCK = 16  # Batches whose attack states are on the device together.
_PROBED = 8  # Images with which the model is probed for randomness.


@dataclasses.dataclass(frozen=True, eq=False)
class _Block:
    """Images that are attacked together. All blocks have one size, so that one program serves.

    Attributes:
        rows: Each image's index in the whole set.
        count: How many are distinct. Copies of the last image fill the last block.
        images: Floats on the host.
        examples: The same images on the device, with their goals.
        clean: The model's judgement before any attack.
    """

    rows: np.ndarray
    count: int
    images: np.ndarray
    examples: Example
    clean: Judgement

    @property
    def span(self) -> slice:
        """Its place in the whole set."""
        return slice(self.rows[0], self.rows[0] + self.count)


def run_stages(
    key: PRNGKeyArray,
    model: InferenceDefense,
    images: Any,
    labels: Any,
    stages: Sequence[Stage],
    goal: Goal = Misclassify(),
    *,
    independent: bool = False,
    progress: Progress = no_progress,
    memo: Memo = no_memo,
    store: Any = None,
) -> AttackResult:
    """Attacks each image until each threat has broken it.

    Args:
        key: An image's keys depend only on this, its index and the attack's name, so neither the
            batching nor the other attacks change its draws.
        model: The attacks query its surrogate, and its predictions judge them.
        images: An array or a stream.
        labels: Their classes.
        stages: What to run, in order.
        goal: What counts as a success. Each image gets a copy, with its label as the `truth`.
        independent: Every attack gets every image, even if an earlier one has broken it.
        progress: Counts up to the number of images times the stages' costs.
        memo: Keeps each stage's outcome, so that an interrupted evaluation can resume.
        store: An array to take the adversarial images. Left out, one is made in memory.
    """
    images = check_photos(images)
    labels = check_labels(labels, len(images), model.surrogate.num_classes)
    adversarial = _in_memory(images.shape) if store is None else store

    tallies = []
    for rows in index_blocks(len(images), _block_size(images.shape, memo)):
        block = _load_block(key, model, images, labels, goal, rows)
        tally = _begin_tally(block, independent)
        adversarial[block.span] = _attack_block(model, block, stages, tally, progress, memo)
        tallies.append(tally)

    probed = block.images[: min(block.count, _PROBED)]
    clean_predictions = np.concatenate([tally.clean_predictions for tally in tallies])
    caveats = [
        *reliability.model_caveats(model.surrogate, probed, block.clean.surrogate_outputs),
        *accuracy_caveats(clean_predictions, labels, model.surrogate.class_names),
        *reliability.nan_caveats(np.concatenate([tally.predictions for tally in tallies])),
    ]
    return joined(tallies, adversarial, caveats)


def _in_memory(shape: tuple[int, ...]) -> np.ndarray:
    count, height, width, _ = shape
    if np.dtype(np.float32).itemsize * np.prod(shape) > MAX_BYTES_IN_MEMORY:
        raise InputError(
            f"{count:,} adversarial images of {height} x {width} pixels exceed the limit of "
            f"{MAX_BYTES_IN_MEMORY >> 30} GiB in memory; attack fewer at a time, or use eval.py"
        )
    return np.empty(shape, np.float32)


def _block_size(shape: tuple[int, ...], memo: Memo) -> int:
    """A resumed evaluation keeps the size that it began with, so that its saved steps still fit."""
    limit = _BLOCK * device_count() * default_batch_size(shape[1:3])
    saved = memo("block", lambda: {"size": np.array(even_batch_size(shape[0], limit))})
    return int(saved["size"])


def _load_block(
    key: PRNGKeyArray,
    model: InferenceDefense,
    images: Any,
    labels: np.ndarray,
    goal: Goal,
    rows: np.ndarray,
) -> _Block:
    pixels = np.array(as_float(images[rows]), np.float32)
    goals = jax.tree.map(lambda field: np.stack([field] * len(rows)), goal)
    goals = jax.tree.map(jnp.asarray, dataclasses.replace(goals, truth=labels[rows]))
    return _Block(
        rows=rows,
        count=len(np.unique(rows)),
        images=pixels,
        examples=Example(key, jnp.asarray(pixels), goals),
        clean=model.judge(pixels),
    )


def _begin_tally(block: _Block, independent: bool) -> Tally:
    goals = block.examples.goal
    is_wrong = meets(Misclassify(goals.truth), block.clean.outputs)
    exempt = np.zeros_like(is_wrong)
    if goals.uses_target:
        exempt = np.asarray(goals.truth) == np.asarray(goals.target)
    return Tally(
        predictions=block.clean.predictions[: block.count],
        benign=~is_wrong[: block.count],
        exempt=exempt[: block.count],
        meets_goal=meets(goals, block.clean.outputs)[: block.count],
        independent=independent,
    )


def _attack_block(
    model: InferenceDefense,
    block: _Block,
    stages: Sequence[Stage],
    tally: Tally,
    progress: Progress,
    memo: Memo,
) -> np.ndarray:
    """Runs every stage, keeping the tally. Returns each image's worst case."""
    worst = block.images[: block.count].copy()
    repeats: Counter[str] = Counter()
    for index, stage in enumerate(stages):
        repeats[stage.name] += 1
        tried = tally.admit(stage)
        if tried.any():
            pending = np.pad(tried, (0, len(block.rows) - block.count))
            # Another processor may round a verdict differently, and so leave other images.
            step = f"{block.span.start}-{index}-{zlib.crc32(pending.tobytes())}"
            saved = memo(step, partial(_run, model, block, stage, repeats[stage.name], pending))
            tally.record(stage, tried, Outcome.from_arrays(saved), worst)
        progress(block.count * stage.cost)
    return worst


def _run(
    model: InferenceDefense, block: _Block, stage: Stage, repeat: int, pending: np.ndarray
) -> Arrays:
    """Runs a stage with keys of its own. `repeat` counts the stages of its name, from 1."""
    name_as_int31 = zlib.crc32(f"{stage.name} {repeat}".encode()) >> 1
    stage_key = jax.random.fold_in(block.examples.key, name_as_int31)
    examples = block.examples._replace(key=_image_keys(stage_key, block.rows))
    return run_and_judge(stage, model, examples, pending, block.clean).to_arrays()


_image_keys = jax.jit(jax.vmap(jax.random.fold_in, (None, 0)))
