"""What the patch experiments read: a model, and photos to train and to test on."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.settings import Settings, option, setting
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
from patch3d.runner.directory import HISTORY
from patch3d.runner.dry_run import Work, training_work
from patch3d.runner.experiment import seed_setting
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier

_FEW_PHOTOS = 30


@dataclasses.dataclass(frozen=True)
class SourceSettings(Settings):
    """The model, and where the photos are."""

    victim: ModelSettings = ModelSettings()
    seed: int = seed_setting()
    images: str | None = option(
        None, "A folder or a CSV of photos. Left out, 12 samples are used.", path=True
    )


def test_images_setting() -> Any:
    """Declares the field `test_images`."""
    return option(320, "The most photos to test on.", 1, 10**6)


def train_images_setting() -> Any:
    """Declares the field `train_images`."""
    return setting(6400, "The most photos to train on.", 1, 10**6)


class Source:
    """A model and a listing of photos, against which settings are checked before any is read."""

    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.listing = list_photos(settings.images)
        self.train_key, self.test_key = jax.random.split(jax.random.key(settings.seed))
        self.classifier = load_classifier(settings.victim.model, config=settings.victim.description)

    def test_count(self, most: int) -> int:
        """An upper bound on the number of test photos."""
        return min(len(self.listing.files), most)

    def open(self, files: Sequence[Path]) -> Any:
        """The photos as the model takes them, in an array or a stream."""
        return open_photos(files, self.classifier.preprocessing)


class PhotoInputs:
    """A source's photos, divided so that no test photo is one that a patch was trained on.

    Attributes:
        trained_on: The digests of the training photos. The files themselves are opened only if
            there is training to do.
        digests: For `Experiment.inputs`.
    """

    def __init__(
        self,
        source: Source,
        train: photo_split.Chosen,
        test: photo_split.Chosen,
        trained_on: Collection[str],
    ) -> None:
        self.source = source
        self.trained_on = list(trained_on)
        self.train_files = list(train.values())
        self.test_files = list(test.values())
        self.train_photos = source.open(self.train_files)
        self.test_photos = source.open(self.test_files)
        self.digests = {
            **model_record(source.settings.victim.model, source.classifier),
            "photos_sha256": hashlib.sha256("".join([*test, *train]).encode()).hexdigest(),
        }

    @classmethod
    def split(cls, source: Source, train_images: int, test_images: int) -> Self:
        """At most so many photos to train on, and so many others to test on."""
        files = source.listing.files
        train, test = photo_split.split(files, source.settings.seed, train_images, test_images)
        return cls(source, train, test, trained_on=train)

    @classmethod
    def held_out(cls, source: Source, trained_on: Collection[str], test_images: int) -> Self:
        """Test photos alone, for patches that were trained on the photos with these digests."""
        files = source.listing.files
        test = photo_split.held_out(files, source.settings.seed, trained_on, test_images)
        return cls(source, {}, test, trained_on)

    def model_in_format_1(self, run: Run) -> dict[str, str]:
        """The model's entries of `Experiment.inputs`, as a run of format 1 recorded them."""
        return format_1.model_inputs(run, self.source.settings.victim.model, self.source.classifier)

    @cached_property
    def _labels_or_problem(self) -> tuple[np.ndarray | None, str | None]:
        listing = self.source.listing
        count = len(listing.files)
        try:
            labels = listing.labels(self.source.classifier.class_names)
            listing.distinct(labels, range(count), most=count)
        except Unlabelled:
            return None, None
        except InputError as error:
            return None, str(error)
        by_file = dict(zip(listing.files, labels, strict=True))
        return np.array([by_file[file] for file in self.test_files]), None

    @property
    def labels(self) -> np.ndarray | None:
        """The test photos' classes, if any. Patches need none, so faulty labels only warn."""
        labels, _ = self._labels_or_problem
        return labels

    def save_history(self, run: Run, **history: object) -> None:
        """Writes what a later evaluation needs, which includes the training photos' digests."""
        write_json(run.folder / HISTORY, history | {"photos": self.trained_on})

    def training_work(self, name: str, trainer: PatchTrainer, times: float = 1) -> Work:
        """For `--dry_run`: the trainer's whole training, so many times."""
        advance = partial(trainer.advance, self.train_photos)
        return training_work(name, times * trainer.config.steps, trainer.start(), advance)

    @property
    def counts(self) -> str:
        """How many photos there are, in words."""
        if not self.trained_on:
            return f"{len(self.test_files):,} for testing"
        return (
            f"{len(self.trained_on):,} for training and {len(self.test_files):,} others for testing"
        )

    def warnings(
        self, predictions: Iterable[np.ndarray], nan_counts_as: str = "failures"
    ) -> list[str]:
        """Reasons to doubt figures that rest on these photos and predictions."""
        warnings = []
        if len(self.test_files) < _FEW_PHOTOS:
            warnings.append(
                f"These figures rest on few photos: only {self.counts}. "
                "Give --images a folder of a few hundred for figures to rely on."
            )
        if any(np.min(classes) < 0 for classes in predictions):
            warnings.append(
                f"The model returned NaN on some trials, which count as {nan_counts_as}."
            )
        _, label_problem = self._labels_or_problem
        if label_problem:
            warnings.append(f"Accuracy is left out, as the labels are faulty: {label_problem}")
        return warnings


def train_patches(run: Run, name: str, trainer: PatchTrainer, photos: Any) -> PatchState:
    """Trains to the end, from the run's checkpoint of that name if it has one."""
    advance = partial(trainer.advance, photos)
    return run.checkpoints.train(name, trainer.start(), advance, trainer.config.steps)


def class_list(classifier: Classifier, names: Sequence[str]) -> list[int]:
    """The indices of classes that are given by index or by name, or of `all`."""
    if [name.lower() for name in names] == ["all"]:
        return list(range(classifier.num_classes))
    indices = [classifier.class_index(name) for name in names]
    if len(set(indices)) < len(indices):
        raise InputError(
            f"got the targets {','.join(names)!r}; give each class once, with commas between"
        )
    return indices
