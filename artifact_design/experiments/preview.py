"""Showing a standard as it is drawn and as a model will see it, before any training."""

from pathlib import Path

import numpy as np

from artifact_design.experiments.reports import standards_report
from artifact_design.experiments.shared.model_store import (
    TESTING,
    StandardExperiment,
    StandardSettings,
    key_for,
)
from artifact_design.signs.saving import color_name
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.run import Run

_SAMPLES, _CLASSES = 10, 50


class PreviewExperiment(StandardExperiment):
    name = "preview"
    defaults = StandardSettings()
    trains = False

    def __init__(self, settings: StandardSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.seed = settings.seed

    def train(self) -> None:
        self.save_standard("original", self.standard)

    def evaluate(self, folder: Path) -> Findings:
        names = self.standard.class_names
        synthesizer = Synthesizer.create(self.standard, self.scenes)
        images, labels, _ = render_split(
            key_for(self.seed, TESTING), synthesizer, "train", _SAMPLES * len(names)
        )
        rows = [list(images[labels == label]) for label in np.unique(labels)[:_CLASSES]]
        png = plots.gallery(rows, row_names=[names[label] for label in np.unique(labels)], inches=1)
        regions = [
            [sign.name, region.name, color_name(region), "free" if region.free else "fixed"]
            for sign in self.standard.signs
            for region in sign.regions
        ]
        return Findings(
            title=f"The standard {self.standard.name}",
            metrics={"classes": names},
            summary={
                "Classes": ", ".join(names),
                "Blanks": str(len(self.standard.distinct_blanks)),
            },
            sections={
                "As drawn": standards_report.signs("signs", {"original": self.standard}),
                "Regions, from the bottom up": [Table(["Class", "Region", "Colour", ""], regions)],
                "As a model receives it": [Figure("inputs", "Training images of each class.", png)],
            },
            records={},
        )
