"""The greedy search for pictograms that favour robustness (design paper, Section 4.2.1)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from artifact_design.search.pictogram_pool import Pool, load_pool
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scene_files import as_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.batched import Fit, fit_in_memory, group_size, train_together
from artifact_design.training.trainer import TrainConfig, Trainer
from patch3d.core.batching import even_batch_size
from patch3d.core.hooks import Arrays, Memo, no_memo
from patch3d.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class PictogramConfig(Settings):
    pictogram_order: str = setting(
        "weakest",
        "The order of the classes: least robust first, or random.",
        choices=("weakest", "random"),
    )
    pictogram_seeds: int = setting(5, "Models to train for each alternative.", 1, 100)
    pictogram_steps: int | None = setting(
        None, "Optimiser steps for each of them. Left out, as for the final models.", 1, 10**7
    )
    pictogram_choice: str = setting(
        "best",
        "Whether the original stays if no alternative beats it. The paper always replaces it.",
        choices=("best", "replace"),
    )

    def training(self, final: TrainConfig) -> TrainConfig:
        """How the candidates train, given how the final models do."""
        return (
            final.updated({"steps": self.pictogram_steps, "epochs": None})
            if self.pictogram_steps
            else final
        )


class Round(NamedTuple):
    """One class's turn. `scores` are mean robust accuracies on validation images."""

    label: int
    before: float
    scores: list[float]
    choice: int | None  # None if the original stayed.


class PictogramResult(NamedTuple):
    standard: Standard
    rounds: list[Round]


def apply_rounds(standard: Standard, pool: Pool, rounds: Sequence[Round]) -> Standard:
    """The standard with those rounds' choices."""
    for label, _, _, choice in rounds:
        if choice is not None:
            standard = standard.with_pictogram(label, pool[label][choice])
    return standard


Judge = Callable[[str, Sequence[Standard]], Float[np.ndarray, "standards classes"]]
"""Gives each standard's robust accuracy by class; the name tells the calls apart."""


def greedy_search(
    key: PRNGKeyArray, standard: Standard, pool: Pool, config: PictogramConfig, judge: Judge
) -> PictogramResult:
    (by_class,) = judge("original", [standard])
    order = np.argsort(by_class, kind="stable")
    if config.pictogram_order == "random":
        order = np.asarray(jax.random.permutation(key, len(by_class)))
    rounds, best = [], float(by_class.mean())
    for label in (label for label in order.tolist() if label in pool):
        candidates = [standard.with_pictogram(label, drawing) for drawing in pool[label]]
        scores = judge(f"class_{label}", candidates).mean(1)
        replaced = config.pictogram_choice == "replace" or scores.max() > best
        rounds.append(
            Round(label, best, scores.tolist(), int(scores.argmax()) if replaced else None)
        )
        if replaced:
            standard, best = candidates[scores.argmax()], float(scores.max())
    return PictogramResult(standard, rounds)


def judge_by_training(
    key: PRNGKeyArray,
    scenes: Scenes | None,
    config: PictogramConfig,
    training: TrainConfig,
    fit: Fit = fit_in_memory,
    memo: Memo = no_memo,
    prepare: Callable[[Any], None] = lambda jobs: None,
) -> Judge:
    """Every standard gets the same seeds, so that their differences are the pictograms'.

    `fit`, `memo` and `prepare` let a `Run` keep the work, and share it among processes.
    """
    training = config.training(training)
    keys = [jax.random.fold_in(key, seed) for seed in range(config.pictogram_seeds)]

    most_together = None

    def judge(name: str, standards: Sequence[Standard]) -> np.ndarray:
        nonlocal most_together
        sources = [Synthesizer.create(s, scenes) for s in standards]
        names = standards[0].class_names
        trainers = [
            Trainer.create(k, s, names, training) for s, k in itertools.product(sources, keys)
        ]
        most_together = most_together or group_size(trainers[0])
        size = even_batch_size(len(trainers), most_together)
        jobs = {}
        for start in range(0, len(trainers), size):
            group = range(len(trainers))[start : start + size]
            jobs[_group_name(name, group)] = partial(_accuracies, name, trainers, group, fit, memo)
        prepare(jobs)
        by_model = np.concatenate([job() for job in jobs.values()])
        return by_model.reshape(len(standards), len(keys), -1).mean(1)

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
    by_class: dict[int, np.ndarray] = {}

    def result(index: int) -> Arrays:
        if index not in by_class:
            missing = range(index, group.stop)
            states = train_together(_group_name(name, missing), trainers[index : group.stop], fit)
            for model, state in zip(missing, states, strict=True):
                correct, labels = map(np.asarray, trainers[model].validate(state.classifier))
                by_class[model] = np.bincount(labels, correct) / np.bincount(labels)
        return {"by_class": by_class[index][None]}

    kept = [memo(_group_name(name, range(i, i + 1)), partial(result, i)) for i in group]
    return np.array([arrays["by_class"][0] for arrays in kept])


@dataclasses.dataclass(frozen=True)
class _Keywords(Settings):
    search: PictogramConfig = PictogramConfig()
    training: TrainConfig = TrainConfig()


def optimize_pictograms(
    key: PRNGKeyArray,
    standard: Standard,
    pool: Pool | str | Path = "icons",
    scenes: Scenes | str | None = None,
    **settings: Any,
) -> PictogramResult:
    """For one class after another, takes the alternative on which trained models are most robust.

    `pool` may be a source for `load_pool`. `settings` are `PictogramConfig`'s, `TrainConfig`'s
    and the defence's.
    """
    config = _Keywords().with_keywords(settings)
    pool = pool if isinstance(pool, dict) else load_pool(standard, pool)
    order_key, train_key = jax.random.split(key)
    judge = judge_by_training(
        train_key, as_scenes(scenes, standard), config.search, config.training
    )
    return greedy_search(order_key, standard, pool, config.search, judge)
