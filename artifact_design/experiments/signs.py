"""Train the original and a colour-optimised standard on equal budgets, and compare them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.attacks.ensemble import predict
from artifact_design.colors import ColorConfig, ColorSearch
from artifact_design.experiments import assessment_report as report
from artifact_design.experiments.standard_run import StandardExperiment, StandardSettings
from artifact_design.gtsrb import load_gtsrb
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard
from patch3d.core import plots
from patch3d.core.files import read_json, write_json
from patch3d.core.images import to_bytes
from patch3d.core.report import Block, Figure, Findings, Table
from patch3d.core.runs import Run
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.models.weights import load_classifier

ARMS = ("original", "optimized")


@dataclasses.dataclass(frozen=True)
class SignsSettings(StandardSettings):
    gtsrb: str | None = setting(
        None, "GTSRB's folder, to score real photographs too.", evaluation=True, path=True
    )
    search: ColorConfig = ColorConfig()


class SignsExperiment(StandardExperiment):
    name = "signs"
    defaults = SignsSettings()

    def __init__(self, settings: SignsSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.settings = settings
        self.real = load_gtsrb(settings.gtsrb, self.standard) if settings.gtsrb else None

    def train(self) -> None:
        config = self.settings.search
        # One trainer for both: the same first weights, scenes, augmentations and steps.
        trainer, steps = self.trainer(config.training), config.training.steps
        search = ColorSearch(trainer, config)
        original = self.run.train("original", trainer.start(), trainer.advance, steps)
        found = self.run.train("optimized", search.start(), search.advance, steps)
        self.save("original", self.standard, original)
        self.save("optimized", self.standard.with_colors(found.colors), found.model)
        losses = {"original": original.losses.tolist(), "optimized": found.model.losses.tolist()}
        history = {"losses": losses, "colors": found.history.tolist()}
        write_json(self.run.folder / "training.json", history)

    def evaluate(self, folder: Path) -> Findings:
        settings = self.settings.assessment
        standards = {arm: load_standard(self.run.folder / arm) for arm in ARMS}
        metrics: dict[str, Any] = {"classes": self.standard.class_names}
        summary: dict[str, str] = {}
        sections, records, arrays, warnings = {"The signs": _signs(standards)}, {}, {}, []
        for arm, standard in standards.items():
            assessed, scenes = self.attack(arm)
            colors = np.asarray(standard.colors).tolist()
            metrics[arm] = {"colors": colors, **report.metrics(assessed, settings)}
            summary |= {f"{k}, {arm}": v for k, v in report.summary(assessed, settings).items()}
            sections[f"The {arm} standard"] = report.blocks(arm, assessed, settings)
            records[f"{arm}_images"] = report.records(assessed, scenes, "scene")
            arrays[f"{arm}_adversarial"] = assessed.result.adversarial
            warnings += [f"For the {arm} standard: {text}" for text in assessed.warnings]
        gain = metrics["optimized"]["robust"]["value"] - metrics["original"]["robust"]["value"]
        summary["Gain in robust accuracy"] = f"{100 * gain:+.1f} points"
        if self.real is not None:
            # Real signs follow the original standard, so only its model is scored on them.
            predictions = predict(load_classifier(self.run.folder / "original"), self.real.pixels)
            metrics["original"]["gtsrb_benign"] = real = rate(predictions == self.real.labels)
            summary["Accuracy on real GTSRB photos, original"] = format_rate(real)
            columns = (map(str, self.real.files), np.asarray(self.real.labels), predictions)
            records["gtsrb"] = Table(
                ["file", "label", "prediction"], list(zip(*columns, strict=True))
            )
        losses = read_json(self.run.folder / "training.json")["losses"]
        sections["Training"] = [Figure("loss", "The adversarial loss.", plots.loss_curves(losses))]
        title = f"Colours for the standard {self.standard.name}"
        failure = self.assess.failure(assessed)  # The last one's: the optimised standard.
        return Findings(title, metrics, summary, sections, records, arrays, warnings, failure)


def _signs(standards: dict[str, Standard]) -> list[Block]:
    names, colors = standards["optimized"].class_names, to_bytes(standards["optimized"].colors)
    artwork = {arm: list(standard.artwork()) for arm, standard in standards.items()}
    lines = [(np.s_[start : start + 8], arm) for start in range(0, len(names), 8) for arm in ARMS]
    png = plots.gallery(
        [artwork[arm][some] for some, arm in lines],
        [names[some] if arm == "original" else () for some, arm in lines],
        [arm for _, arm in lines],
    )
    rows = [[name, "#" + color.tobytes().hex()] for name, color in zip(names, colors, strict=True)]
    return [
        Figure("signs", "The signs before and after.", png),
        Table(["Class", "New colour"], rows),
        "The search is free to choose any colour, also one that people read poorly.",
        "Both standards are tested in the same held-out scenes with the same augmentations. The "
        "intervals cover the draw of images in those scenes, not other scenes or training seeds.",
    ]
