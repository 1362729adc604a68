"""The design paper's comparisons over seeds: RQ1 to RQ5, and DAJAT on both standards."""

import dataclasses
import itertools
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import jax

from artifact_design.defenses.training.dajat import DAJATDefense
from artifact_design.experiments.reports import design_report, standards_report
from artifact_design.experiments.reports.design_report import ARMS, Cell
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.shared.model_store import (
    DESIGNING,
    SearchExperiment,
    SearchSettings,
    key_for,
)
from artifact_design.search.color_config import ColorConfig
from artifact_design.search.color_starts import edge_colors
from artifact_design.search.constraints import Constraints
from artifact_design.search.pictogram_files import load_pool
from artifact_design.search.pictogram_judge import judge_by_training
from artifact_design.search.pictograms import PictogramConfig, Round, apply_rounds, greedy_search
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.training.config import TrainConfig
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.names import listed
from patch3d.core.settings import Numbers, setting
from patch3d.data.files import write_bytes, write_json
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.reporting.report import Figure, Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run

_POOL = "pictogram_search.png"
_SEARCHES = {"optimized", "static"}
_AFTER_SEARCH = {"retrained", "dajat_optimized"}


@dataclasses.dataclass(frozen=True)
class DesignSettings(SearchSettings):
    arms: str = setting("original,optimized", f"What to compare: any of {', '.join(ARMS)}.")
    seeds: int = setting(3, "Runs of each, from --seed upwards.", 1, 100)
    counts: Numbers | None = setting(None, "How many classes to change. Left out, all.", 1, 10**4)
    other_architectures: str | None = setting(None, "Further networks to repeat it all with.")
    pictograms: str | None = setting(
        None, "To search pictograms first: icons, fonts, or a folder of either.", path=True
    )
    dajat_steps: int = setting(23_789, "Steps of 128 images for the DAJAT arms.", 1, 10**7)
    pictogram_search: PictogramConfig = PictogramConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        arms = set(self.arm_names)
        if not self.pictograms and (
            "pictograms" in arms or self.pictogram_search != PictogramConfig()
        ):
            raise InputError(
                "pictograms is missing; give icons, fonts or a folder, for the pictogram search"
            )
        if arms & _AFTER_SEARCH and "optimized" not in arms:
            raise InputError(f"the arm {min(arms & _AFTER_SEARCH)} needs the arm optimized; add it")
        self.architectures  # noqa: B018

    def unused(self) -> dict[str, str]:
        arms = set(self.arm_names)
        reasons = {"budgets": "this experiment draws no curve"}
        if not arms & _SEARCHES:
            search = [name for name in self.search.declared() if name.startswith("color_")]
            # With color_epochs, the number of iterations sets the length of every arm's training.
            lengths = ("color_epochs", "color_iterations") if self.search.color_epochs else ()
            reasons |= {
                name: "no arm searches for colours" for name in search if name not in lengths
            }
        elif "optimized" not in arms:
            reasons["color_start"] = "the arm static starts from grey"
        if not self._has_dajat:
            reasons["dajat_steps"] = "no arm trains with DAJAT"
        return reasons

    def ignored(self, training: bool = True) -> dict[str, str]:
        reasons = super().ignored(training)
        if training and self._has_dajat:  # Those arms train within the attacks' digital budget.
            reasons = {
                name: why for name, why in reasons.items() if name not in ("norm", "epsilon")
            }
        return reasons

    @property
    def _has_dajat(self) -> bool:
        return any(arm.startswith("dajat") for arm in self.arm_names)

    @property
    def arm_names(self) -> list[str]:
        return sorted(listed(self.arms, ARMS, "arm"), key=list(ARMS).index)

    @property
    def architectures(self) -> list[str]:
        names = f"{self.search.training.architecture},{self.other_architectures or ''}"
        return listed(names, ARCHITECTURES, "architecture")


class DesignExperiment(SearchExperiment):
    name = "design"
    defaults = DesignSettings()
    settings: DesignSettings

    def __init__(self, settings: DesignSettings, run: Run) -> None:
        super().__init__(settings, run)
        s = settings
        self.assess = self.assessment(s.assessment)
        counts = sorted(set(s.counts or [len(self.classes)]))
        if counts[-1] > len(self.classes) or any(count % 1 for count in counts):
            raise InputError(f"counts is {s.counts}; give whole numbers up to {len(self.classes)}")
        self.cells = [
            Cell(architecture, arm, int(count))
            for architecture, arm in itertools.product(s.architectures, s.arm_names)
            for count in ([0] if arm.endswith("original") else counts)
        ]
        if s.pictograms and not run.directory.finished:
            pool = load_pool(self.standard, s.pictograms)
            self.pool = {label: pool[label] for label in pool if label in self.classes}
            self.inputs["pictograms_sha256"] = digest(
                [d.pixels for p in self.pool.values() for d in p]
            )

    def training_work(self) -> list[Work]:
        s, config = self.settings, self.config
        models = Counter(self._training(cell, config.training) for cell in self.cells)
        works = [
            self.models_work(
                f"Training, {own.architecture}, {own.values()['defense']}", own, s.seeds * count
            )
            for own, count in models.items()
        ]
        if s.pictograms:
            search = s.pictogram_search
            count = (1 + sum(map(len, self.pool.values()))) * search.pictogram_seeds
            works.append(
                self.models_work("Pictogram search", search.training(config.training), count)
            )
        searches = sum(cell.arm in _SEARCHES for cell in self.cells)
        return [*works, self.colors_work(config, s.seeds * searches)]

    def evaluation_work(self) -> list[Work]:
        s = self.settings
        images = s.test_images * s.seeds * len(self.cells) / len(s.architectures)
        return [
            self.assess.work(
                images, self.untrained(s.search.training.updated({"architecture": name}))
            )._replace(name=f"Attacks on {name}, at most")
            for name in s.architectures
        ]

    def _training(self, cell: Cell, config: TrainConfig) -> TrainConfig:
        if not cell.arm.startswith("dajat"):
            return config.updated({"architecture": cell.architecture})
        # DAJAT's own recipe, except where the run asks for smaller batches or a shorter attack.
        attack, given = self.settings.assessment.attack, config.values()
        steps = min(given.get("attack_steps", DAJATDefense.attack_steps), DAJATDefense.attack_steps)
        return TrainConfig(
            cell.architecture,
            self.settings.dajat_steps,
            batch_size=min(config.batch_size, 128),
            validation_steps=config.validation_steps,
            defense=DAJATDefense(attack.norm, attack.epsilon, steps),
        )

    def train(self) -> None:
        s, config = self.settings, self.config
        self.save_standard("original", self.standard)
        rounds = self._search_pictograms(config.training) if s.pictograms else []
        order = list(dict.fromkeys([*(turn.label for turn in rounds), *self.classes]))

        def train(cell: Cell, index: int) -> None:
            chosen = order[: cell.count]
            taken = [turn for turn in rounds if turn.label in chosen]
            standard = apply_rounds(self.standard, self.pool, taken) if taken else self.standard
            own = dataclasses.replace(config, training=self._training(cell, config.training))
            self._train(cell, index, standard, chosen, own)
            self.run.checkpoints.discard(cell.folder(index))

        for later in (False, True):
            cells = [cell for cell in self.cells if (cell.arm in _AFTER_SEARCH) == later]
            runs = itertools.product(cells, range(s.seeds))
            self.run.jobs.share({cell.folder(i): partial(train, cell, i) for cell, i in runs})
        history = {"order": order, "rounds": [turn._asdict() for turn in rounds]}
        write_json(self.run.folder / "training.json", history)

    def _search_pictograms(self, training: TrainConfig) -> list[Round]:
        def fit(name: str, *job: Any) -> Any:
            state = self.run.checkpoints.train(name, *job)
            self.run.checkpoints.discard(name)
            return state

        config, memo = self.settings.pictogram_search, self.run.cache.memo("search")
        order_key, train_key = jax.random.split(key_for(self.settings.seed, DESIGNING))
        judge = judge_by_training(
            train_key, self.scenes, config, training, fit, memo, self.run.jobs.fill_cache
        )
        _, rounds = greedy_search(order_key, self.standard, self.pool, config, judge)
        png = standards_report.pictogram_search(self.standard, self.pool, rounds)
        write_bytes(self.run.folder / _POOL, png)
        return rounds

    def _train(
        self, cell: Cell, index: int, standard: Standard, chosen: list[int], config: ColorConfig
    ) -> None:
        s = self.settings
        name = cell.folder(index)
        seed = self.settings.seed + index
        training = config.training
        if cell.arm in _SEARCHES:
            start = {"color_start": "grey"} if cell.arm == "static" else {}
            self.search_colors(name, seed, standard, config.updated(start), chosen, True)
            return
        key, count = key_for(seed, DESIGNING), len(standard.free)
        if cell.arm in _AFTER_SEARCH:
            standard = load_standard(self.run.folder / cell._replace(arm="optimized").folder(index))
            seed += s.seeds  # From scratch: neither the search's first weights nor its draws.
        elif cell.arm in ("random_colors", "edge_colors"):
            edges = cell.arm == "edge_colors"
            colors = edge_colors(key, count) if edges else jax.random.uniform(key, (count, 3))
            allowed = Constraints.create(standard, config.limits, chosen).nearest(colors)
            standard = standard.with_colors(allowed, chosen)
        self.train_model(name, seed, standard, training, True)

    def evaluate(self, folder: Path) -> Findings:
        s = self.settings
        folders = {cell: list(map(cell.folder, range(s.seeds))) for cell in self.cells}
        scored, found = self.over_seeds(self.assess, folders)
        sections = found.sections
        best = {  # A later cell of an arm, which has more classes changed, replaces an earlier.
            cell.arm: load_standard(self.run.folder / design_report.best(runs).folder)
            for cell, runs in scored.items()
            if cell.architecture == s.architectures[0] and cell.arm not in _AFTER_SEARCH
        }
        sections["The signs, each at its best seed"] = standards_report.signs("signs", best)
        sections |= design_report.sections(scored, s.assessment.attack)
        search = self.run.directory.history()
        if search["rounds"]:
            png = (self.run.folder / _POOL).read_bytes()
            figure = Figure("pictograms", standards_report.POOL_CAPTION, png)
            sections["The pictogram search"] = [figure]
        metrics = design_report.metrics(scored)
        by_cell = dict(zip(scored, metrics, strict=True))
        gated = ([cell for cell in scored if cell.arm == "optimized"] or list(scored))[-1]
        threats = s.assessment.threats
        setbacks = design_report.design_setbacks(gated.name, by_cell[gated], threats)
        caveats = [caveat for runs in scored.values() for run in runs for caveat in run.caveats]
        return Findings(
            title=f"Designs for {self.standard.name}, at {s.assessment.attacker}",
            metrics={"cells": metrics, **search},
            summary=design_report.summary(scored, threats),
            sections=sections,
            records=found.records,
            warnings=[*found.warnings, *(setback.explanation for setback in setbacks)],
            failure=gate_failure(
                s.assessment.min_robust_accuracy,
                by_cell[gated]["robust"]["mean"],
                [*caveats, *setbacks],
            ),
        )
