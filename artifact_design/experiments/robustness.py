"""Evaluate any model on a labelled folder, or a sign model on its held-out scenes."""

import dataclasses
from pathlib import Path

import numpy as np

from artifact_design.attacks.ensemble import block_size
from artifact_design.experiments import assessment_report as report
from artifact_design.experiments.assessment import Assessment, AssessmentSettings
from artifact_design.experiments.standard_run import ATTACKING, held_out, key_for
from patch3d.core.classifier import digest
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.images import folder_labels, list_images, read_photos
from patch3d.core.report import Findings
from patch3d.core.runs import Run
from patch3d.core.settings import setting
from patch3d.models.weights import DEFAULT_MODEL, MODEL_HELP, load_classifier, locate_model


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(ExperimentSettings):
    model: str = setting(DEFAULT_MODEL, MODEL_HELP, evaluation=True, path=True)
    images: str | None = setting(
        None,
        "Photos in one folder for each class. A sign model needs none: it has held-out scenes.",
        evaluation=True,
        path=True,
    )
    test_images: int = setting(
        1000, "The most images to attack, drawn at random.", 1, 10**6, evaluation=True
    )
    assessment: AssessmentSettings = AssessmentSettings()


class RobustnessExperiment(Experiment):
    name = "robustness"
    defaults = RobustnessSettings()
    trains = False

    def __init__(self, settings: RobustnessSettings, run: Run) -> None:
        self.settings = settings
        files = list_images(settings.images) if settings.images else []
        self.classifier = classifier = load_classifier(settings.model)
        how = classifier.preprocessing
        self.assess = Assessment(settings.assessment, run, classifier.class_names, how.size)
        self.files: list[Path] = []
        self.scenes: np.ndarray | None = None
        if settings.images:
            labels = folder_labels(files, settings.images, classifier)
            chosen = np.random.default_rng(settings.seed).permutation(len(files))[
                : settings.test_images
            ]
            block_size(len(chosen), (*how.size, 3))
            self.images, self.labels = read_photos([files[i] for i in chosen], how), labels[chosen]
            self.files = [files[i] for i in chosen]
            self.scope = f"{len(chosen):,} of the {len(files):,} photos in {settings.images}"
        else:
            folder = locate_model(settings.model).parent
            if not (folder / "standard.toml").is_file():
                raise ValueError("--images is missing; give photos in one folder for each class")
            self.images, self.labels, self.scenes = held_out(
                folder, settings.seed, settings.test_images
            )
            self.scope = f"{len(self.labels):,} synthetic signs in held-out scenes"
        self.inputs = {
            "model_sha256": digest(classifier),
            "preprocessing": str(how),
            "images_sha256": digest((self.images, self.labels)),
        }

    def train(self) -> None:
        """There is nothing to train."""

    def evaluate(self, folder: Path) -> Findings:
        key, title = key_for(self.settings.seed, ATTACKING), f"Robustness of {self.settings.model}"
        assessed = self.assess("model", key, self.classifier, self.images, self.labels)
        assessed = dataclasses.replace(assessed, scenes=self.scenes)
        found = report.findings(title, "model", assessed, self.assess, self.files)
        return dataclasses.replace(found, summary={**found.summary, "Images": self.scope})
