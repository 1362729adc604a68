"""What the patch experiments share: a model, disjoint photos, and training in groups."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from functools import cached_property, partial

import jax
import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.settings import setting
from patch3d.data import photo_split
from patch3d.data.files import write_json
from patch3d.data.labels import Unlabelled
from patch3d.data.listing import list_photos
from patch3d.data.photos import open_photos
from patch3d.experiments.shared import format_1
from patch3d.models.identity import model_record
from patch3d.models.loading import load_classifier
from patch3d.models.settings import ModelSettings
from patch3d.optimization.trainer import PatchState, PatchTrainer
from patch3d.rendering.geometry import Camera
from patch3d.runner.directory import HISTORY
from patch3d.runner.dry_run import Work, training_work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier

_FEW_PHOTOS = 30


@dataclasses.dataclass(frozen=True)
class PhotoSettings(ModelSettings):
    seed: int = seed_setting()
    images: str | None = setting(
        None,
        "A folder or a CSV of photos. Left out, 12 samples are used.",
        evaluation=True,
        path=True,
    )
    test_images: int = setting(320, "The most photos to test on.", 1, 10**6, evaluation=True)
    camera: Camera = Camera()


@dataclasses.dataclass(frozen=True)
class TrainingSettings(PhotoSettings):
    train_images: int = setting(6400, "The most photos to train on.", 1, 10**6)


class PhotoExperiment(Experiment):
    """Its test photos are never ones that a patch was trained on."""

    def __init__(self, settings: PhotoSettings, run: Run, trained_on: Collection[str] = ()) -> None:
        self.run = run
        self.listing = list_photos(settings.images)
        self.label_problem: str | None = None
        files = self.listing.files
        self.train_key, self.test_key = jax.random.split(jax.random.key(settings.seed))
        self.classifier = load_classifier(settings.model, **settings.description.values())
        self.check(min(len(files), settings.test_images))
        train: photo_split.Chosen = {}
        if isinstance(settings, TrainingSettings) and not run.directory.finished:
            train, test = photo_split.split(
                files, settings.seed, settings.train_images, settings.test_images
            )
        else:
            if self.trains:
                trained_on = run.directory.history()["photos"]
            test = photo_split.held_out(files, settings.seed, trained_on, settings.test_images)
        self.trained_on, how = list(train or trained_on), self.classifier.preprocessing
        self.train_files, self.test_files = list(train.values()), list(test.values())
        self.train_photos = open_photos(self.train_files, how)
        self.test_photos = open_photos(self.test_files, how)
        self.inputs = {
            **model_record(settings.model, self.classifier),
            "photos_sha256": hashlib.sha256("".join([*test, *train]).encode()).hexdigest(),
        }
        self._model_source = settings.model

    def inputs_in_format_1(self) -> dict[str, str]:
        return self.inputs | format_1.model_inputs(self.run, self._model_source, self.classifier)

    def check(self, test_photos: int) -> None:
        """Checks the settings against `classifier`, before the photos are read."""

    @cached_property
    def labels(self) -> np.ndarray | None:
        """The test photos' classes, if any. Patches need none, so faulty labels only warn."""
        files = self.listing.files
        try:
            labels = self.listing.labels(self.classifier.class_names)
            self.listing.distinct(labels, range(len(files)), most=len(files))
        except Unlabelled:
            return None
        except InputError as error:
            self.label_problem = str(error)
            return None
        by_file = dict(zip(files, labels, strict=True))
        return np.array([by_file[file] for file in self.test_files])

    def optimize(self, name: str, trainer: PatchTrainer, images: object = None) -> PatchState:
        advance = partial(trainer.advance, self.train_photos if images is None else images)
        return self.run.checkpoints.train(name, trainer.start(), advance, trainer.config.steps)

    def sample_work(self, name: str, trainer: PatchTrainer, times: float) -> Work:
        advance = partial(trainer.advance, self.train_photos)
        return training_work(name, times * trainer.config.steps, trainer.start(), advance)

    def save_history(self, **history: object) -> None:
        write_json(self.run.folder / HISTORY, history | {"photos": self.trained_on})

    @property
    def counts(self) -> str:
        if not self.trains:
            return f"{len(self.test_files):,} for testing"
        return (
            f"{len(self.trained_on):,} for training and {len(self.test_files):,} others for testing"
        )

    def warnings(self, predictions: Sequence[np.ndarray]) -> list[str]:
        warnings = []
        if len(self.test_files) < _FEW_PHOTOS:
            warnings.append(
                f"These figures rest on few photos: only {self.counts}. "
                "Give --images a folder of a few hundred for figures to rely on."
            )
        if any(np.min(found) < 0 for found in predictions):
            warnings.append("The model returned NaN on some trials, which count as failures.")
        if self.labels is None and self.label_problem:
            warnings.append(f"Accuracy is left out, as the labels are faulty: {self.label_problem}")
        return warnings


def class_list(classifier: Classifier, text: str) -> list[int]:
    """Classes separated by commas, as indices or names; or `all`."""
    if text.strip().lower() == "all":
        return list(range(classifier.num_classes))
    indices = [classifier.class_index(word) for word in text.split(",") if word.strip()]
    if not indices or len(set(indices)) < len(indices):
        raise InputError(f"got the targets {text!r}; give each class once, with commas between")
    return indices
