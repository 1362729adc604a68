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

from artifact_design.pictogram_pool import Pool, load_pool
from artifact_design.scenes import Scenes
from artifact_design.standard import Standard
from artifact_design.synthesis import Synthesizer
from artifact_design.together import Fit, fit_in_memory, group_size, train_together
from artifact_design.training import TrainConfig, Trainer
from patch3d.core.batching import Memo, no_memo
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

    def _repr_png_(self) -> bytes:
        return self.standard._repr_png_()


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
    scenes: Scenes | str | None,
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

    def accuracies(name: str, trainers: Sequence[Trainer]) -> dict[str, np.ndarray]:
        rows = []
        for trainer, state in zip(trainers, train_together(name, trainers, fit), strict=True):
            correct, labels = map(np.asarray, trainer.validate(state.classifier))
            rows.append(np.bincount(labels, correct) / np.bincount(labels))
        return {"by_class": np.array(rows)}

    def judge(name: str, standards: Sequence[Standard]) -> np.ndarray:
        sources = [Synthesizer.create(s, scenes) for s in standards]
        names = standards[0].class_names
        trainers = [
            Trainer.create(k, s, names, training) for s, k in itertools.product(sources, keys)
        ]
        jobs = {}
        for start in range(0, len(trainers), group_size()):
            part, some = f"pictograms_{name}_{start}", trainers[start : start + group_size()]
            jobs[part] = partial(memo, part, partial(accuracies, part, some))
        prepare(jobs)
        found = [job()["by_class"] for job in jobs.values()]
        return np.concatenate(found).reshape(len(standards), len(keys), -1).mean(1)

    return judge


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
    config = _Keywords().updated(settings)
    pool = pool if isinstance(pool, dict) else load_pool(standard, pool)
    order_key, train_key = jax.random.split(key)
    judge = judge_by_training(train_key, scenes, config.search, config.training)
    return greedy_search(order_key, standard, pool, config.search, judge)
