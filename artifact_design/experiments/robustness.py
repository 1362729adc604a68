"""Evaluate any model on a labelled folder, or a sign model on its held-out scenes."""

import dataclasses
from pathlib import Path

import numpy as np

from artifact_design.experiments.reports import assessment_report as report
from artifact_design.experiments.shared.assessment import Assessment, AssessmentSettings
from artifact_design.experiments.shared.model_store import ATTACKING, HeldOut, key_for
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import CODE, setting
from patch3d.data.files import file_digest
from patch3d.data.listing import list_photos
from patch3d.data.photos import open_photos
from patch3d.experiments.shared import format_1
from patch3d.models.identity import model_record
from patch3d.models.loading import load_classifier, locate_model
from patch3d.models.networks.network import built_in
from patch3d.models.settings import ModelSettings
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(ModelSettings):
    seed: int = seed_setting()
    images: str | None = setting(
        None,
        "Photos in class folders, or a CSV of files and labels. A sign model needs none.",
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
    implied_by = ("model", "images")

    def __init__(self, settings: RobustnessSettings, run: Run) -> None:
        self.settings = settings
        self.run = run
        listing = list_photos(settings.images) if settings.images else None
        self.classifier = classifier = load_classifier(
            settings.model, **settings.description.values()
        )
        if settings.assessment.properties:
            built_in(classifier, "exporting properties")
        how = classifier.preprocessing
        self.assess = Assessment(
            settings.assessment,
            run,
            classifier.class_names,
            how.size,
            classifier.differentiable,
        )
        self.files: list[Path] = []
        self.scenes: np.ndarray | None = None
        if listing:
            files = listing.files
            labels = listing.labels(classifier.class_names)
            order = np.random.default_rng(settings.seed).permutation(len(files))
            chosen = listing.distinct(labels, order, most=settings.test_images)
            self.images, self.labels = open_photos([files[i] for i in chosen], how), labels[chosen]
            self.files = [files[i] for i in chosen]
            made_from = list(map(file_digest, self.files))
            self.scope = f"{len(chosen):,} of the {len(files):,} photos in {settings.images}"
        else:
            folder = (
                None if settings.model.startswith(CODE) else locate_model(settings.model).parent
            )
            if folder is None or not (folder / "standard.toml").is_file():
                raise InputError("--images is missing; give photos in one folder for each class")
            held_out = HeldOut(folder, settings.seed)
            self.images, self.labels, self.scenes = held_out.first(settings.test_images)
            made_from = [held_out.sha256]
            self.scope = f"{len(self.labels):,} synthetic signs in held-out scenes"
        self.inputs = {
            **model_record(settings.model, classifier),
            "images_sha256": digest((np.array(made_from), self.labels)),
            **self.assess.inputs,
        }

    def inputs_in_format_1(self) -> dict[str, str]:
        images = {"images_sha256": format_1.images_digest(self.images, self.labels)}
        return format_1.model_inputs(self.run, self.settings.model, self.classifier) | images

    def evaluation_work(self) -> list[Work]:
        return [self.assess.work(len(self.labels), self.classifier)]

    def evaluate(self, folder: Path) -> Findings:
        key, title = key_for(self.settings.seed, ATTACKING), f"Robustness of {self.settings.model}"
        assessed = self.assess("model", key, self.classifier, self.images, self.labels, self.inputs)
        assessed = dataclasses.replace(assessed, scenes=self.scenes)
        found = report.findings(title, "model", assessed, self.assess, self.files)
        scope = {"Images": self.scope, "Preprocessing": self.inputs["preprocessing"]}
        return dataclasses.replace(found, summary={**found.summary, **scope})
