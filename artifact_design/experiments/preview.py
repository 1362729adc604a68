"""Showing a standard as it is drawn and as a model will see it, before any training."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np

from artifact_design.experiments.reports import standards_report
from artifact_design.experiments.shared.keys import TESTING, key_for
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import (
    ORIGINAL,
    StandardInputs,
    StandardSettings,
)
from artifact_design.signs.saving import color_name
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.settings import Settings
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run

_IMAGES_PER_CLASS = 10
_MOST_CLASSES_SHOWN = 50


@dataclasses.dataclass(frozen=True)
class PreviewSettings(Settings):
    """The standard to show, and the seed of its sample images."""

    seed: int = seed_setting()
    source: StandardSettings = StandardSettings()


class PreviewExperiment(Experiment):
    """Writes a report on a standard, and saves the standard as it was understood."""

    name = "preview"
    defaults = PreviewSettings()
    trains = False

    def __init__(self, settings: PreviewSettings, run: Run, source: StandardInputs) -> None:
        self.settings = settings
        self.run = run
        self.source = source
        self.inputs = dict(source.digests)

    @classmethod
    def for_training(cls, settings: PreviewSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.named_by(settings.source))

    @classmethod
    def for_evaluation(cls, settings: PreviewSettings, run: Run) -> Self:
        return cls(settings, run, StandardInputs.stored_in(run))

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.source.digests_in_format_1(self.run)

    def train(self) -> None:
        ModelStore(self.run, self.source.scenes).save_standard(ORIGINAL, self.source.standard)

    def evaluate(self, folder: Path) -> Findings:
        standard = self.source.standard
        regions = [
            [sign.name, region.name, color_name(region), "free" if region.free else "fixed"]
            for sign in standard.signs
            for region in sign.regions
        ]
        return Findings(
            title=f"The standard {standard.name}",
            metrics={"classes": standard.class_names},
            summary={
                "Classes": ", ".join(standard.class_names),
                "Blanks": str(len(standard.distinct_blanks)),
            },
            sections={
                "As drawn": standards_report.signs("signs", {ORIGINAL: standard}),
                "Regions, from the bottom up": [Table(["Class", "Region", "Colour", ""], regions)],
                "As a model receives it": [self._training_images()],
            },
            records={},
        )

    def _training_images(self) -> Figure:
        names = self.source.standard.class_names
        synthesizer = Synthesizer.create(self.source.standard, self.source.scenes)
        key = key_for(self.settings.seed, TESTING)
        sample = render_split(key, synthesizer, "train", _IMAGES_PER_CLASS * len(names))
        shown = np.unique(sample.labels)[:_MOST_CLASSES_SHOWN]
        rows = [list(sample.images[sample.labels == label]) for label in shown]
        png = plots.gallery(rows, row_names=[names[label] for label in shown], inches=1)
        return Figure("inputs", "Training images of each class.", png)
