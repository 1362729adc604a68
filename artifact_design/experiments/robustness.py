"""Evaluate any model on a labelled folder, or a sign model on its held-out scenes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.experiments.reports import assessment_report as report
from artifact_design.experiments.shared.assessment import Assessment, AssessmentSettings
from artifact_design.experiments.shared.held_out import HeldOut
from artifact_design.experiments.shared.keys import ATTACKING, key_for
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import CODE, Settings, option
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
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class RobustnessSettings(Settings):
    victim: ModelSettings = ModelSettings()
    seed: int = seed_setting()
    images: str | None = option(
        None,
        "Photos in class folders, or a CSV of files and labels. A sign model needs none.",
        path=True,
    )
    test_images: int = option(1000, "The most images to attack, drawn at random.", 1, 10**6)
    assessment: AssessmentSettings = AssessmentSettings()


@dataclasses.dataclass(frozen=True, eq=False)
class _TestSet:
    """The images to attack.

    Attributes:
        images: An array or a stream.
        labels: Their classes.
        sources: Digests of what they are made from.
        in_words: Their number and origin, for the report.
        files: For photos, each one's file.
        scenes: For synthetic signs, each one's scene.
    """

    images: Any
    labels: np.ndarray
    sources: list[str]
    in_words: str
    files: Sequence[Path] = ()
    scenes: np.ndarray | None = None


def _photos(settings: RobustnessSettings, listing: Any, classifier: Classifier) -> _TestSet:
    """A random choice of distinct photos."""
    labels = listing.labels(classifier.class_names)
    order = np.random.default_rng(settings.seed).permutation(len(listing.files))
    chosen = listing.distinct(labels, order, most=settings.test_images)
    files = [listing.files[index] for index in chosen]
    return _TestSet(
        images=open_photos(files, classifier.preprocessing),
        labels=labels[chosen],
        sources=[file_digest(file) for file in files],
        in_words=f"{len(files):,} of the {len(listing.files):,} photos in {settings.images}",
        files=files,
    )


def _held_out_signs(settings: RobustnessSettings) -> _TestSet:
    """Signs in the scenes that were kept out of the model's training."""
    model = settings.victim.model
    folder = None if model.startswith(CODE) else locate_model(model).parent
    if folder is None or not (folder / "standard.toml").is_file():
        raise InputError("--images is missing; give photos in one folder for each class")
    held_out = HeldOut(folder, settings.seed)
    images, labels, scenes = held_out.first(settings.test_images)
    return _TestSet(
        images=images,
        labels=labels,
        sources=[held_out.sha256],
        in_words=f"{len(labels):,} synthetic signs in held-out scenes",
        scenes=scenes,
    )


class RobustnessExperiment(Experiment):
    """Attacks a given model. It trains nothing, so an evaluation reads the same inputs again."""

    name = "robustness"
    defaults = RobustnessSettings()
    trains = False
    implied_by = ("model", "images")

    def __init__(self, settings: RobustnessSettings, run: Run) -> None:
        self.settings = settings
        self.run = run
        self.model_name = settings.victim.model
        # The photos are listed first, so that a wrong path is reported before a model is loaded.
        listing = list_photos(settings.images) if settings.images else None
        self.classifier = load_classifier(self.model_name, config=settings.victim.description)
        if settings.assessment.properties:
            built_in(self.classifier, "exporting properties")
        self.assess = Assessment(
            settings.assessment,
            run,
            self.classifier.class_names,
            self.classifier.preprocessing.size,
            self.classifier.differentiable,
        )
        if listing is None:
            self.test_set = _held_out_signs(settings)
        else:
            self.test_set = _photos(settings, listing, self.classifier)
        self.inputs = {
            **model_record(self.model_name, self.classifier),
            "images_sha256": digest((np.array(self.test_set.sources), self.test_set.labels)),
            **self.assess.inputs,
        }

    def inputs_in_format_1(self) -> dict[str, str]:
        images = format_1.images_digest(self.test_set.images, self.test_set.labels)
        model = format_1.model_inputs(self.run, self.model_name, self.classifier)
        return model | {"images_sha256": images}

    def evaluation_work(self) -> list[Work]:
        return [self.assess.work(len(self.test_set.labels), self.classifier)]

    def evaluate(self, folder: Path) -> Findings:
        test_set = self.test_set
        key = key_for(self.settings.seed, ATTACKING)
        assessed = self.assess(
            "model", key, self.classifier, test_set.images, test_set.labels, self.inputs
        )
        assessed = dataclasses.replace(assessed, scenes=test_set.scenes)
        title = f"Robustness of {self.model_name}"
        findings = report.findings(title, "model", assessed, self.assess, test_set.files)
        scope = {"Images": test_set.in_words, "Preprocessing": self.inputs["preprocessing"]}
        return dataclasses.replace(findings, summary={**findings.summary, **scope})
