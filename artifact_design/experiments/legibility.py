"""What legibility costs: robustness against the least contrast that the search must keep."""

import dataclasses
from functools import partial
from pathlib import Path

from artifact_design.experiments.reports import design_report, standards_report
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.shared.model_store import SearchExperiment, SearchSettings
from artifact_design.search.color_limits import ColorLimits
from artifact_design.search.constraints import Constraints
from artifact_design.signs.standard_file import load_standard
from patch3d.core.errors import InputError
from patch3d.core.settings import Numbers, setting
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class LegibilitySettings(SearchSettings):
    floors: Numbers = setting((1, 2, 3, 4.5, 7), "The values of min_contrast to compare.", 1, 21)
    seeds: int = setting(3, "Runs of each, from --seed upwards.", 1, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search.limits.min_contrast != ColorLimits.min_contrast:
            raise InputError("this experiment sets min_contrast; give its values as floors")

    def unused(self) -> dict[str, str]:
        return {
            "budgets": "this experiment draws no curve",
            "min_contrast": "this experiment takes its values from floors",
        }


class LegibilityExperiment(SearchExperiment):
    name = "legibility"
    defaults = LegibilitySettings()
    settings: LegibilitySettings

    def __init__(self, settings: LegibilitySettings, run: Run) -> None:
        super().__init__(settings, run)
        self.assess = self.assessment(settings.assessment)
        self.floors = {f"contrast_{floor:g}": floor for floor in sorted(settings.floors)}
        self.folders = {
            name: [f"models/{name}_run{index}" for index in range(settings.seeds)]
            for name in ["original", *self.floors]
        }
        highest = self.config.limits.updated({"min_contrast": max(settings.floors)})
        if not run.directory.finished:
            Constraints.create(self.standard, highest, self.classes)

    def training_work(self) -> list[Work]:
        searches, seeds = len(self.floors) * self.settings.seeds, self.settings.seeds
        return [
            self.models_work("Training", self.config.training, searches + seeds),
            self.colors_work(self.config, searches),
        ]

    def evaluation_work(self) -> list[Work]:
        images = self.settings.test_images * self.settings.seeds * (len(self.floors) + 1)
        return [self.assess.work(images, self.untrained(self.config.training))]

    def train(self) -> None:
        s, config = self.settings, self.config
        self.save_standard("original", self.standard)
        jobs = {}
        for name, folders in self.folders.items():
            for seed, folder in enumerate(folders, start=s.seed):
                model = (folder, seed, self.standard)
                jobs[folder] = partial(self.train_model, *model, config.training, True)
                if name in self.floors:
                    own = config.updated({"min_contrast": self.floors[name]})
                    jobs[folder] = partial(self.search_colors, *model, own, self.classes, True)
        self.run.jobs.share(jobs)

    def evaluate(self, folder: Path) -> Findings:
        s, (scored, found) = self.settings, self.over_seeds(self.assess, self.folders)
        cells = {
            name: design_report.scores(runs, scored["original"]) for name, runs in scored.items()
        }
        rows = [
            [name.replace("_", " "), *design_report.percentages(cell)]
            for name, cell in cells.items()
        ]
        panels = [
            plots.Panel(
                {
                    label: (list(self.floors.values()), [cells[n][kind]["pooled"] for n in names])
                    for label, names in [
                        ("optimised", self.floors),
                        ("original", ["original"] * len(self.floors)),
                    ]
                },
                kind,
            )
            for kind in ("benign", "robust")
        ]
        png = plots.rate_curves([panels], "least contrast allowed", "accuracy")
        best = {
            name.replace("_", " "): load_standard(self.run.folder / design_report.best(runs).folder)
            for name, runs in scored.items()
        }
        threats = s.assessment.threats
        summary: dict[str, str] = {}
        for name, runs in scored.items():
            summary |= design_report.headline(name.replace("_", " "), runs, cells[name], threats)
        gated = list(cells)[-1]
        setbacks = design_report.design_setbacks(gated.replace("_", " "), cells[gated], threats)
        caveats = [caveat for runs in scored.values() for run in runs for caveat in run.caveats]
        return dataclasses.replace(
            found,
            title=f"The legibility of {self.standard.name}, at {s.assessment.attacker}",
            metrics={
                "original": cells["original"],
                "floors": [{"min_contrast": f, **cells[name]} for name, f in self.floors.items()],
            },
            summary=summary,
            sections={
                **found.sections,
                "Robustness against contrast": [
                    f"Percentages, as the mean ± standard deviation over {s.seeds} seed(s). "
                    + standards_report.INTERVALS,
                    Table(["Design", *design_report.COLUMNS], rows),
                    Figure("contrast", "Means over seeds, with 95% intervals over scenes.", png),
                ],
                "The signs, each at its best seed": standards_report.signs("signs", best),
            },
            warnings=[*found.warnings, *(setback.explanation for setback in setbacks)],
            failure=gate_failure(
                s.assessment.min_robust_accuracy,
                cells[gated]["robust"]["mean"],
                [*caveats, *setbacks],
            ),
        )
