"""What the experiments that train on a standard share."""

import dataclasses

import jax

from artifact_design.attacks.ensemble import predict
from artifact_design.experiments.assessment import Assessed, Assessment, AssessmentSettings
from artifact_design.scenes import IMAGE_SIZE
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard, save_standard
from artifact_design.synthesis import Synthesizer, render_split
from artifact_design.training import TrainConfig, Trainer, TrainState
from patch3d.core.classifier import digest
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.runs import Run
from patch3d.core.settings import setting
from patch3d.models.weights import load_classifier, save_model


@dataclasses.dataclass(frozen=True)
class StandardSettings(ExperimentSettings):
    standard: str = setting("gtsrb7", "A built-in standard's name, or a TOML file.", path=True)
    test_images: int = setting(
        6300, "The most held-out images to attack.", 1, 10**6, evaluation=True
    )
    assessment: AssessmentSettings = AssessmentSettings()


class StandardExperiment(Experiment):
    """Keeps each model in a folder of the run, beside the standard that it was trained on."""

    def __init__(self, settings: StandardSettings, run: Run) -> None:
        self.run, self.seed, self.test_images = run, settings.seed, settings.test_images
        self.standard = load_standard(
            run.folder / "original" if run.finished else settings.standard
        )
        size = (IMAGE_SIZE, IMAGE_SIZE)
        self.assess = Assessment(settings.assessment, run, self.standard.class_names, size)
        self.inputs = {"standard_sha256": digest(self.standard)}

    def key(self, index: int) -> jax.Array:
        """0 is for training, 1 for the test images and 2 for the attacks."""
        return jax.random.fold_in(jax.random.key(self.seed), index)

    def trainer(self, config: TrainConfig) -> Trainer:
        return Trainer(
            self.key(0), Synthesizer.create(self.standard), self.standard.class_names, config
        )

    def save(self, name: str, standard: Standard, state: TrainState) -> None:
        save_standard(self.run.folder / name, standard)
        save_model(self.run.folder / name, state.spec, state.variables)

    def attack(self, name: str) -> tuple[Assessed, list[int]]:
        """Evaluates a saved model on its standard; also returns each attacked image's scene."""
        classifier, most = load_classifier(self.run.folder / name), self.test_images
        synthesizer = Synthesizer.create(load_standard(self.run.folder / name))
        test = render_split(self.key(1), synthesizer, "test")
        self.inputs[f"{name}_model_sha256"] = digest(classifier)
        assessed = self.assess(
            name, self.key(2), classifier, test.images[:most], test.labels[:most]
        )
        benign = predict(classifier, test.images) == test.labels
        return dataclasses.replace(assessed, benign=benign), test.scenes[:most].tolist()
