"""Comparing ways to design a standard, over seeds, architectures and numbers of classes."""

from collections import Counter
from pathlib import Path
from typing import Self

from artifact_design.experiments.design.settings import DesignSettings
from artifact_design.experiments.design.training import CellTrainer, search_pictograms
from artifact_design.experiments.reports import design_report, seeds_report, standards_report
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.shared.cells import ARMS_AFTER_SEARCH, SEARCHING_ARMS, Cell
from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.held_out import HeldOutAttacks
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.seeds import assess_over_seeds, best_seed
from artifact_design.experiments.shared.standard_inputs import ORIGINAL, StandardInputs
from artifact_design.experiments.shared.workload import Workload
from artifact_design.search.pictogram_files import load_pool
from artifact_design.search.pictograms import Pool, Round
from artifact_design.signs.standard import Standard
from patch3d.core.hashing import digest
from patch3d.data.files import write_bytes, write_json
from patch3d.reporting.report import Figure, Findings
from patch3d.runner.directory import HISTORY
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run

_SEARCH_PICTURE = "pictogram_search.png"


class DesignExperiment(Experiment):
    """Searches pictograms if asked to, then trains and attacks a model for each cell and seed.

    Attributes:
        pool: The pictograms to search among. It is empty if there is no search left to do.
    """

    name = "design"
    defaults = DesignSettings()

    def __init__(
        self,
        settings: DesignSettings,
        run: Run,
        source: StandardInputs,
        plan: ColorPlan,
        pool: Pool,
    ) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.plan = plan
        self.pool = pool
        self.cells = settings.cells(len(plan.classes))
        self.models = ModelStore(run, source.scenes, validates=True)
        self.workload = Workload(plan.standard, source.scenes)
        self.attacks = HeldOutAttacks(
            settings.assessment, settings.test_images, source, self.models
        )
        self.inputs = source.digests | self.attacks.inputs

    @classmethod
    def for_training(cls, settings: DesignSettings, run: Run) -> Self:
        source = StandardInputs.named_by(settings.source)
        plan = ColorPlan.create(source, settings.search)
        plan.check_limits()
        if not settings.pictograms:
            return cls(settings, run, source, plan, pool={})
        whole_pool = load_pool(plan.standard, settings.pictograms)
        pool = {label: whole_pool[label] for label in whole_pool if label in plan.classes}
        experiment = cls(settings, run, source, plan, pool)
        pixels = [drawing.pixels for drawings in pool.values() for drawing in drawings]
        experiment.inputs["pictograms_sha256"] = digest(pixels)
        return experiment

    @classmethod
    def for_evaluation(cls, settings: DesignSettings, run: Run) -> Self:
        source = StandardInputs.stored_in(run)
        return cls(settings, run, source, ColorPlan.create(source, settings.search), pool={})

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | self.source.digests_in_format_1(self.run)

    def training_work(self) -> list[Work]:
        seeds = self.settings.seeds
        common = self.plan.config.training
        works = []
        trainings = Counter(self.settings.training_of(cell, common) for cell in self.cells)
        for training, cell_count in trainings.items():
            name = f"Training, {training.architecture}, {training.values()['defense']}"
            works.append(self.workload.training(name, training, seeds * cell_count))
        if self.settings.pictograms:
            search = self.settings.pictogram_search
            candidates = 1 + sum(len(drawings) for drawings in self.pool.values())
            models = candidates * search.pictogram_seeds
            works.append(
                self.workload.training("Pictogram search", search.training(common), models)
            )
        searches = seeds * sum(cell.arm in SEARCHING_ARMS for cell in self.cells)
        return [*works, self.workload.color_updates(self.plan.config, searches)]

    def evaluation_work(self) -> list[Work]:
        works = []
        for architecture, cell_count in Counter(cell.architecture for cell in self.cells).items():
            training = self.plan.config.training.updated({"architecture": architecture})
            classifier = self.workload.untrained(training)
            work = self.attacks.work(self.settings.seeds * cell_count, classifier)
            works.append(work._replace(name=f"Attacks on {architecture}, at most"))
        return works

    def train(self) -> None:
        self.models.save_standard(ORIGINAL, self.plan.standard)
        rounds: list[Round] = []
        if self.settings.pictograms:
            rounds = search_pictograms(self.settings, self.plan, self.pool, self.models)
            png = standards_report.pictogram_search(self.plan.standard, self.pool, rounds)
            write_bytes(self.run.folder / _SEARCH_PICTURE, png)
        trainer = CellTrainer(self.settings, self.plan, self.pool, rounds, self.models)
        trainer.train(self.cells)
        history = {"order": trainer.order, "rounds": [turn._asdict() for turn in rounds]}
        write_json(self.run.folder / HISTORY, history)

    def evaluate(self, folder: Path) -> Findings:
        assessment = self.settings.assessment
        folders = {
            cell: [cell.folder(index) for index in range(self.settings.seeds)]
            for cell in self.cells
        }
        results = assess_over_seeds(self.attacks, self.models, folders, self.settings.seed)
        self.inputs |= self.attacks.inputs
        runs = results.by_design
        scores = design_report.cell_scores(runs)
        pictogram_search = self.run.directory.history()

        signs = standards_report.signs("signs", self._best_standards(runs))
        sections = {
            "What the model received": results.first_images,
            "The signs, each at its best seed": signs,
            **design_report.sections(runs, scores, assessment),
        }
        if pictogram_search["rounds"]:
            png = (self.run.folder / _SEARCH_PICTURE).read_bytes()
            figure = Figure("pictograms", standards_report.POOL_CAPTION, png)
            sections["The pictogram search"] = [figure]

        gated = self._gated_cell()
        setbacks = seeds_report.design_setbacks(gated.name, scores[gated], assessment.threats)
        accuracy = scores[gated]["robust"]["mean"]
        return Findings(
            title=f"Designs for {self.plan.standard.name}, at {assessment.attacker}",
            metrics={"cells": design_report.metrics(scores), **pictogram_search},
            summary=design_report.summary(runs, scores, assessment.threats),
            sections=sections,
            records=results.records,
            warnings=[*results.warnings, *(setback.explanation for setback in setbacks)],
            failure=gate_failure(
                self.settings.assessment.min_robust_accuracy,
                accuracy,
                [*results.caveats, *setbacks],
            ),
        )

    def _best_standards(self, runs: design_report.Runs) -> dict[str, Standard]:
        """Each arm's own standard, for the first architecture and the most changed classes."""
        last_cells = {
            cell.arm: cell
            for cell in self.cells
            if cell.architecture == self.settings.architectures[0]
            and cell.arm not in ARMS_AFTER_SEARCH
        }
        return {
            arm: self.models.standard(best_seed(runs[cell]).folder)
            for arm, cell in last_cells.items()
        }

    def _gated_cell(self) -> Cell:
        """The cell that `--min_robust_accuracy` judges: the last optimised one, or the last."""
        optimized = [cell for cell in self.cells if cell.arm == "optimized"]
        return (optimized or self.cells)[-1]
