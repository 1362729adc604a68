"""Making the standard and the model of every cell of the design experiment."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from artifact_design.experiments.design.settings import DesignSettings
from artifact_design.experiments.shared.cells import (
    ARMS_AFTER_SEARCH,
    DRAWN_COLOR_ARMS,
    SEARCHING_ARMS,
    Cell,
)
from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.keys import DESIGNING, key_for
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.search.color_starts import edge_colors
from artifact_design.search.pictogram_judge import judge_by_training
from artifact_design.search.pictograms import Pool, Round, apply_rounds, greedy_search
from artifact_design.signs.standard import Standard


def search_pictograms(
    settings: DesignSettings, plan: ColorPlan, pool: Pool, models: ModelStore
) -> list[Round]:
    """Chooses a pictogram for each class of the pool. An interrupted search resumes."""
    run = models.run

    def fit(name: str, start: Any, advance: Any, steps: int) -> Any:
        state = run.checkpoints.train(name, start, advance, steps)
        run.checkpoints.discard(name)
        return state

    config = settings.pictogram_search
    order_key, train_key = jax.random.split(key_for(settings.seed, DESIGNING))
    memo = run.cache.memo("search")
    judge = judge_by_training(
        train_key, models.scenes, config, plan.config.training, fit, memo, run.jobs.fill_cache
    )
    _, rounds = greedy_search(order_key, plan.standard, pool, config, judge)
    return rounds


@dataclasses.dataclass(frozen=True, eq=False)
class CellTrainer:
    """Trains the cells, once the pictograms are chosen.

    Attributes:
        plan: The original standard, and all the classes that a design may change.
        pool: The alternative pictograms of each class.
        rounds: The pictogram search's choices among them. Without a search there are none.
    """

    settings: DesignSettings
    plan: ColorPlan
    pool: Pool
    rounds: Sequence[Round]
    models: ModelStore

    @property
    def order(self) -> list[int]:
        """The classes in the order in which designs change them, which is the search's."""
        searched = [turn.label for turn in self.rounds]
        return list(dict.fromkeys([*searched, *self.plan.classes]))

    def train(self, cells: Sequence[Cell]) -> None:
        """Trains and saves a model for each cell and seed. The tasks of a job array share them."""
        independent = [cell for cell in cells if cell.arm not in ARMS_AFTER_SEARCH]
        after_search = [cell for cell in cells if cell.arm in ARMS_AFTER_SEARCH]
        for phase in (independent, after_search):
            jobs = {
                cell.folder(index): partial(self._train_model, cell, index)
                for cell in phase
                for index in range(self.settings.seeds)
            }
            self.models.run.jobs.share(jobs)

    def _train_model(self, cell: Cell, index: int) -> None:
        name = cell.folder(index)
        seed = self.settings.seed + index
        plan = self._plan_of(cell)
        training = plan.config.training
        if cell.arm in SEARCHING_ARMS:
            self.models.search_colors(name, seed, plan)
        elif cell.arm in ARMS_AFTER_SEARCH:
            searched = dataclasses.replace(cell, arm="optimized").folder(index)
            # From scratch: this seed gives neither any search's first weights nor its draws.
            unused_seed = seed + self.settings.seeds
            self.models.train(name, unused_seed, self.models.standard(searched), training)
        elif cell.arm in DRAWN_COLOR_ARMS:
            self.models.train(name, seed, _with_drawn_colors(plan, cell.arm, seed), training)
        else:
            self.models.train(name, seed, plan.standard, training)
        self.models.run.checkpoints.discard(name)

    def _plan_of(self, cell: Cell) -> ColorPlan:
        """Narrows the plan to the cell's classes, and gives those their new pictograms."""
        classes = self.order[: cell.count]
        standard = self.plan.standard
        if rounds := [turn for turn in self.rounds if turn.label in classes]:
            standard = apply_rounds(standard, self.pool, rounds)
        training = self.settings.training_of(cell, self.plan.config.training)
        plan = ColorPlan(
            standard, classes, dataclasses.replace(self.plan.config, training=training)
        )
        return plan.updated(color_start="grey") if cell.arm == "static" else plan


def _with_drawn_colors(plan: ColorPlan, arm: str, seed: int) -> Standard:
    """Colours the plan's classes at random, moving each colour to the nearest that is allowed."""
    key = key_for(seed, DESIGNING)
    regions = len(plan.standard.free)
    if arm == "edge_colors":
        colors = edge_colors(key, regions)
    else:
        colors = jax.random.uniform(key, (regions, 3))
    return plan.standard.with_colors(plan.constraints().nearest(colors), plan.classes)
