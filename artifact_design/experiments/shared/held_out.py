"""Testing a saved sign classifier on its own standard, in scenes that training never saw."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from artifact_design.evaluation.caveats import Caveat, accuracy_caveats
from artifact_design.experiments.shared.assessment import Assessed, Assessment, AssessmentSettings
from artifact_design.experiments.shared.keys import ATTACKING, TESTING, key_for
from artifact_design.experiments.shared.model_store import ModelStore
from artifact_design.experiments.shared.standard_inputs import StandardInputs
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.scene_files import load_scenes, scenes_digest
from artifact_design.synthesis.splits import Split, map_split, render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.hashing import digest
from patch3d.core.settings import option
from patch3d.models.identity import model_record
from patch3d.runner.dry_run import Work
from patch3d.victims.classifier import Classifier
from patch3d.victims.victim import predict


def attacked_images_setting() -> Any:
    """Declares the field `test_images`."""
    return option(6300, "The most held-out images to attack.", 1, 10**6)


class Classified(NamedTuple):
    """The predicted class, the true class and the scene of each test image."""

    predictions: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    scenes: Int[np.ndarray, " n"]

    @property
    def correct(self) -> np.ndarray:
        """Which images were classified correctly."""
        return self.predictions == self.labels


class HeldOut:
    """The test images for a saved model: its standard, in its held-out scenes.

    Attributes:
        sha256: A digest of what the images are made from.
    """

    def __init__(self, folder: Path, seed: int) -> None:
        standard = load_standard(folder)
        self._synthesizer = Synthesizer.create(standard, load_scenes(folder, standard))
        self._key = key_for(seed, TESTING)
        ingredients = [standard.sha256, scenes_digest(folder, standard), str(seed)]
        self.sha256 = digest(np.array(ingredients))

    def first(self, most: int) -> Split:
        """Renders the first images, which go through the classes in turn."""
        return render_split(self._key, self._synthesizer, "test", most)

    def classify(self, classifier: Classifier) -> Classified:
        """Classifies every image. The images themselves are not kept."""
        predictions, labels, scenes = map_split(
            self._key, self._synthesizer, "test", lambda images: predict(classifier, images)
        )
        return Classified(predictions, labels, scenes)


class HeldOutAttacks:
    """Attacks the saved models of a run. Making one checks the attacks against the standard.

    Attributes:
        assessment: The attacks, and the gate on their result.
        inputs: The digests of any mask and of the models attacked so far, for the run's record.
    """

    def __init__(
        self,
        settings: AssessmentSettings,
        most_images: int,
        source: StandardInputs,
        models: ModelStore,
    ) -> None:
        class_names = source.standard.class_names
        self.assessment = Assessment(settings, models.run, class_names, source.image_size)
        self.inputs = dict(self.assessment.inputs)
        self._most_images = most_images
        self._models = models

    def work(self, models: float, classifier: Classifier) -> Work:
        """Returns the most work that attacking so many models like `classifier` can take."""
        return self.assessment.work(models * self._most_images, classifier)

    def assess(self, name: str, seed: int) -> Assessed:
        """Attacks a model's first test images, and measures its benign accuracy on them all."""
        classifier = self._models.classifier(name)
        folder = self._models.folder(name)
        identity = model_record(str(folder), classifier)
        self.inputs[f"{name}_model_sha256"] = identity["model_sha256"]

        held_out = HeldOut(folder, seed)
        first = held_out.first(self._most_images)
        identity |= {"images_sha256": held_out.sha256, "images": str(len(first.labels))}
        key = key_for(seed, ATTACKING)
        assessed = self.assessment(name, key, classifier, first.images, first.labels, identity)

        classified = held_out.classify(classifier)
        return dataclasses.replace(
            assessed,
            benign=classified.correct,
            scenes=classified.scenes,
            caveats=_caveats_on_all_images(assessed, classified),
        )


def _caveats_on_all_images(assessed: Assessed, classified: Classified) -> tuple[Caveat, ...]:
    """What all the images show of the benign accuracy replaces what the attacked ones did."""
    names = assessed.class_names
    attacked_predictions = classified.predictions[: len(assessed.labels)]
    on_attacked = accuracy_caveats(attacked_predictions, assessed.labels, names)
    outdated = {caveat.name for caveat in on_attacked}
    return (
        *accuracy_caveats(classified.predictions, classified.labels, names),
        *(caveat for caveat in assessed.caveats if caveat.name not in outdated),
    )
