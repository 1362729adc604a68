"""Train one patch over a range of poses, then test it on held-out photos."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.setting_values import Names
from patch3d.core.settings import Settings, setting
from patch3d.data.files import write_bytes
from patch3d.data.images import encode_png
from patch3d.data.patch_file import outline
from patch3d.experiments.shared.photo_inputs import (
    PhotoInputs,
    Source,
    SourceSettings,
    test_images_setting,
    train_images_setting,
    train_patches,
)
from patch3d.experiments.shared.scoring import (
    GOAL_HELP,
    TARGET_HELP,
    PatchTest,
    Scoring,
    targets_for,
    unused_target,
)
from patch3d.goals.aim import DEFAULT_GOAL, Aim, goal_named
from patch3d.models.identity import model_record
from patch3d.models.loading import load_classifier
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.trainer import PatchTrainer
from patch3d.rendering.geometry import Camera
from patch3d.reporting import plots
from patch3d.reporting.report import Figure, Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.experiment import Experiment
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True)
class PatchSettings(Settings):
    source: SourceSettings = SourceSettings()
    test_images: int = test_images_setting()
    train_images: int = train_images_setting()
    other_models: Names | None = setting(
        None, "Further models to train against, separated by commas. The tests use --model."
    )
    goal: str = setting(DEFAULT_GOAL, GOAL_HELP)
    target: str = setting("toaster", TARGET_HELP)
    camera: Camera = Camera()
    scoring: Scoring = Scoring()
    patch: PatchConfig = PatchConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        goal_named(self.goal)  # Refuses an unknown one.
        self.scoring.side(self.patch.side)  # Refuses two sizes.

    def unused(self) -> dict[str, str]:
        return self.scoring.unused_side() | unused_target(self.goal)

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """It took the further models' bare weights for ImageNet's."""
        implied = super().implied_by_format_1(stored)
        return implied | {"assume": "imagenet"} if stored.get("other_models") else implied

    @property
    def targets(self) -> list[str] | None:
        return targets_for(self.goal, self.target)

    @property
    def sized_patch(self) -> PatchConfig:
        """The patch's settings, with the side that `side_mm` gives if it is set."""
        return self.patch.updated({"side": self.scoring.side(self.patch.side)})


@dataclasses.dataclass(eq=False)
class PatchExperiment(Experiment):
    """`trainer` is None when a finished run is evaluated again."""

    name = "patch"
    defaults = PatchSettings()

    run: Run
    photos: PhotoInputs
    test: PatchTest
    trainer: PatchTrainer | None
    inputs: dict[str, str]

    @classmethod
    def for_training(cls, settings: PatchSettings, run: Run) -> Self:
        source = Source(settings.source)
        test = _test(settings, source)
        names = settings.other_models or ()
        others = [_other_model(name, settings, source.classifier) for name in names]
        config = settings.sized_patch
        trainer = PatchTrainer.create(
            source.train_key,
            [source.classifier, *others],
            settings.targets,
            [settings.scoring.poses],
            settings.camera,
            config,
            goal=settings.goal,
            outline=outline(config.shape, config.resolution),
        )
        photos = PhotoInputs.split(source, settings.train_images, settings.test_images)
        records = [text for record in map(model_record, names, others) for text in record.values()]
        training = digest((np.array(records, str), trainer.objective.opacity))
        return cls(run, photos, test, trainer, photos.digests | {"training_sha256": training})

    @classmethod
    def for_evaluation(cls, settings: PatchSettings, run: Run) -> Self:
        source = Source(settings.source)
        test = _test(settings, source)
        trained_on = run.directory.history()["photos"]
        photos = PhotoInputs.held_out(source, trained_on, settings.test_images)
        return cls(run, photos, test, None, photos.digests)

    def inputs_in_format_1(self) -> dict[str, str]:
        assert self.trainer is not None
        objective = self.trainer.objective
        training = digest((objective.victims[1:], objective.opacity))
        return self.inputs | self.photos.model_in_format_1(self.run) | {"training_sha256": training}

    def training_work(self) -> list[Work]:
        assert self.trainer is not None
        return [self.photos.training_work("Training", self.trainer)]

    def evaluation_work(self) -> list[Work]:
        return [self.test.work(self.photos)]

    def train(self) -> None:
        assert self.trainer is not None
        state = train_patches(self.run, "patch", self.trainer, self.photos.train_photos)
        write_bytes(self.run.folder / "patch.png", encode_png(state.patch[0, 0]))
        self.photos.save_history(self.run, losses=state.losses[0, 0].tolist())

    def evaluate(self, folder: Path) -> Findings:
        findings = self.test.run(self.photos, self.run.folder / "patch.png", folder)
        png = plots.loss_curves({"patch": self.run.directory.history()["losses"]})
        caption = f"The mean of -log p, for the probability p that {self.test.aim.goal.success}."
        training = {"Training": [Figure("loss", caption, png)]}
        return dataclasses.replace(findings, sections=findings.sections | training)


def _test(settings: PatchSettings, source: Source) -> PatchTest:
    return PatchTest(
        settings.scoring,
        source.classifier,
        Aim.create(source.classifier, settings.goal, settings.targets),
        settings.sized_patch.rig(settings.camera),
        source.test_count(settings.test_images),
    )


def _other_model(name: str, settings: PatchSettings, first: Classifier) -> Classifier:
    """A further model to train against. It must take the photos as they are read for the first."""
    model = load_classifier(name, assume=settings.source.victim.description.assume)
    if model.preprocessing.size != first.preprocessing.size:
        raise InputError(
            f"{name} takes images of {model.preprocessing.size}; "
            f"give models that all take {first.preprocessing.size}"
        )
    if model.preprocessing.channels > first.preprocessing.channels:
        raise InputError(
            f"{name} takes colour, and the photos are read in grey for --model; "
            "give the colour model as --model"
        )
    return model
