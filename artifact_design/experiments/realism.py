"""Models trained on real or on synthetic signs, tested on both (design paper, Table II)."""

import dataclasses
from functools import partial
from pathlib import Path

import numpy as np

from artifact_design.defenses.training import DEFENSES
from artifact_design.experiments.shared.model_store import (
    HeldOut,
    StandardExperiment,
    StandardSettings,
)
from artifact_design.synthesis.gtsrb import load_gtsrb
from artifact_design.training.config import TrainConfig
from artifact_design.training.photo_source import PhotoSource
from patch3d.core.checks import as_float
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.names import listed
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings, Table
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run
from patch3d.victims.victim import predict

_PAPER = {
    "gtsrb": (None, 97.18),
    "plain": (93.31, 79.49),
    "score": (86.49, 73.47),
    "doa": (95.81, 93.38),
}


@dataclasses.dataclass(frozen=True)
class RealismSettings(StandardSettings):
    gtsrb: str | None = setting(None, "GTSRB's folder.", evaluation=True, path=True)
    rows: str = setting(
        "gtsrb,plain,score,doa",
        "The models: gtsrb trains plainly on its photos, and a defence's name on synthetic signs.",
    )
    architecture: str = setting("resnet18", "The network to train.", choices=tuple(ARCHITECTURES))
    steps: int = setting(12_000, "Optimiser steps for each model.", 1, 10**7)
    batch_size: int = setting(512, "Images in each step.", 2, 2**16)
    attack_steps: int | None = setting(
        None, "Steps of the training attacks. Left out, each defence's own.", 1, 1000
    )

    def unused(self) -> dict[str, str]:
        rows = listed(self.rows, ["gtsrb", *DEFENSES], "row")
        if any("attack_steps" in self.training(row).declared() for row in rows):
            return {}
        return {"attack_steps": "no row trains on attacks"}

    def training(self, row: str) -> TrainConfig:
        config = TrainConfig(self.architecture, self.steps, batch_size=self.batch_size)
        config = config.updated({"defense": "plain" if row == "gtsrb" else row})
        attacks = self.attack_steps and "attack_steps" in config.declared()
        return config.updated({"attack_steps": self.attack_steps}) if attacks else config


class RealismExperiment(StandardExperiment):
    name = "realism"
    defaults = RealismSettings()

    def __init__(self, settings: RealismSettings, run: Run) -> None:
        self.settings, self.rows = settings, listed(settings.rows, ["gtsrb", *DEFENSES], "row")
        if settings.gtsrb is None:
            raise InputError("--gtsrb is missing; give the folder that holds GTSRB")
        super().__init__(settings, run)
        self.real, self.source = load_gtsrb(settings.gtsrb, self.standard), None
        if "gtsrb" in self.rows and not run.directory.finished:
            self.source = PhotoSource.create(
                load_gtsrb(settings.gtsrb, self.standard, split="train")
            )
            self.inputs["gtsrb_training_sha256"] = digest(self.source)

    def training_work(self) -> list[Work]:
        return [
            self.models_work(f"Training, {row}", self.settings.training(row), 1)
            for row in self.rows
        ]

    def train(self) -> None:
        s = self.settings
        self.save_standard("original", self.standard)

        def train(row: str) -> None:
            source = self.source if row == "gtsrb" else None
            self.train_model(f"models/{row}", s.seed, self.standard, s.training(row), source=source)

        self.run.jobs.share({row: partial(train, row) for row in self.rows})

    def evaluate(self, folder: Path) -> Findings:
        test, real = HeldOut(self.run.folder / "original", self.settings.seed), self.real
        metrics, summary, rows, columns = {}, {}, [], []
        for row in self.rows:
            classifier = self.model(f"models/{row}")
            columns.append(predict(classifier, real.pixels))
            predictions, labels, scenes = test.classify(classifier)
            synthetic = rate(predictions == labels, scenes)
            metrics[row] = {"benign": synthetic, "gtsrb_benign": rate(columns[-1] == real.labels)}
            name = "GTSRB, plain" if row == "gtsrb" else f"synthetic signs, {row}"
            summary[f"On GTSRB; trained on {name}"] = format_rate(metrics[row]["gtsrb_benign"])
            paper = " / ".join("none" if p is None else f"{p:.1f}%" for p in _PAPER.get(row, ()))
            rows.append([name, *map(format_rate, metrics[row].values()), paper])
        labels = np.asarray(real.labels)
        shown = np.unique(labels)[:10]
        pictures = [
            [as_float(x[np.argmax(y == label)]) for label in shown]
            for x, y in (test.first(len(self.standard.signs))[:2], (real.pixels, labels))
        ]
        png = plots.gallery(
            pictures, [[self.standard.class_names[i] for i in shown]], ["synthetic", "GTSRB"]
        )
        return Findings(
            title=f"How real the synthetic signs of {self.standard.name} are",
            metrics=metrics,
            summary=summary,
            sections={
                "What the models received: Figure 12": [
                    Figure("figure12", "The first test image of each class.", png)
                ],
                "Benign accuracy: Table II": [
                    Table(["Trained on", "Synthetic test", "GTSRB test", "The paper's"], rows),
                    "The synthetic intervals count scenes. GTSRB's count photos, though about 30 "
                    "show each real sign.",
                ],
            },
            records={
                "gtsrb": Table(
                    ["file", "label", *self.rows],
                    zip(map(str, real.files), labels, *columns, strict=True),
                )
            },
        )
