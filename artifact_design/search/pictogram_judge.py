"""Judging standards by the robust accuracy of models that are trained on them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from artifact_design.search.pictograms import Judge, PictogramConfig
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.batched import Fit, fit_in_memory, group_size, train_together
from artifact_design.training.config import TrainConfig
from artifact_design.training.trainer import Trainer, TrainState
from patch3d.core.batching import even_batch_size
from patch3d.core.hooks import Arrays, Memo, no_memo


def judge_by_training(
    key: PRNGKeyArray,
    scenes: Scenes | None,
    config: PictogramConfig,
    training: TrainConfig,
    fit: Fit = fit_in_memory,
    memo: Memo = no_memo,
    prepare: Callable[[Any], None] = lambda jobs: None,
) -> Judge:
    """A judge that gives every standard the same seeds, so that only the pictograms differ.

    Args:
        key: The source of those seeds.
        scenes: Where the signs appear.
        config: Says how many models train on each standard, and for how long.
        training: How the final models train.
        fit: Trains a group of models, perhaps with checkpoints.
        memo: Keeps each model's result.
        prepare: Is shown the jobs by name before they run, and may share them among processes.
    """
    training = config.training(training)
    seed_keys = [jax.random.fold_in(key, seed) for seed in range(config.pictogram_seeds)]
    most_together = None  # Finding it compiles a program, so it is found only once.

    def judge(name: str, standards: Sequence[Standard]) -> np.ndarray:
        nonlocal most_together
        trainers = []
        for standard in standards:
            source = Synthesizer.create(standard, scenes)
            for seed_key in seed_keys:
                trainers.append(Trainer.create(seed_key, source, standard.class_names, training))
        most_together = most_together or group_size(trainers[0])
        size = even_batch_size(len(trainers), most_together)
        jobs = {}
        for start in range(0, len(trainers), size):
            group = range(start, min(start + size, len(trainers)))
            jobs[_group_name(name, group)] = partial(_accuracies, name, trainers, group, fit, memo)
        prepare(jobs)
        by_model = np.concatenate([job() for job in jobs.values()])
        return by_model.reshape(len(standards), len(seed_keys), -1).mean(1)

    return judge


def _group_name(name: str, group: range) -> str:
    """It names the models, so that groups of other sizes never share a checkpoint."""
    first = f"pictograms_{name}_{group[0]}"
    return first if len(group) == 1 else f"{first}_to_{group[-1]}"


def _accuracies(
    name: str, trainers: Sequence[Trainer], group: range, fit: Fit, memo: Memo
) -> Float[np.ndarray, "models classes"]:
    """The robust accuracy by class of the models in `group`, of which the missing are trained.

    Each model's result is kept alone, so a run can go on with groups of another size.
    """
    trained: dict[int, np.ndarray] = {}

    def result(index: int) -> Arrays:
        if index not in trained:
            missing = range(index, group.stop)
            states = train_together(_group_name(name, missing), trainers[index : group.stop], fit)
            for model, state in zip(missing, states, strict=True):
                trained[model] = _accuracy_by_class(trainers[model], state)
        return {"by_class": trained[index][None]}

    rows = []
    for index in group:
        kept = memo(_group_name(name, range(index, index + 1)), partial(result, index))
        rows.append(kept["by_class"])
    return np.concatenate(rows)


def _accuracy_by_class(trainer: Trainer, state: TrainState) -> Float[np.ndarray, " classes"]:
    robust, labels = map(np.asarray, trainer.validate(state.classifier))
    return np.bincount(labels, weights=robust) / np.bincount(labels)
