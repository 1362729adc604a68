"""The work of training on a standard, as `--dry_run` samples it."""

from artifact_design.experiments.shared.keys import TRAINING, key_for
from artifact_design.search.color_config import ColorConfig
from artifact_design.signs.standard import Standard
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.config import TrainConfig
from artifact_design.training.trainer import Trainer
from patch3d.runner.dry_run import Work, forward_work, training_work
from patch3d.victims.classifier import Classifier

_PASSES_PER_GRADIENT = 3  # A gradient costs about as much as three forward passes.
_GRADIENTS_BESIDE_THE_ATTACK = 2  # What else a colour update costs for each image.


class Workload:
    """Describes an experiment's work. Making one computes nothing."""

    def __init__(self, standard: Standard, scenes: Scenes) -> None:
        self._standard = standard
        self._scenes = scenes

    def training(self, name: str, config: TrainConfig, models: int) -> Work:
        """Returns the work of training so many models, under `name` in the estimate."""
        trainer = self._trainer(config)
        return training_work(name, models * trainer.steps, trainer.start(), trainer.advance)

    def color_updates(self, config: ColorConfig, searches: int) -> Work:
        """Returns what so many colour searches do besides training."""
        classes = len(self._standard.signs) if config.color_classes == "all" else 1
        images = searches * config.iterations * classes * config.color_images
        gradients = images * (config.color_attack_steps + _GRADIENTS_BESIDE_THE_ATTACK)
        classifier = self.untrained(config.training)
        return forward_work("Colour updates", gradients * _PASSES_PER_GRADIENT, classifier)

    def untrained(self, config: TrainConfig) -> Classifier:
        """Returns a model with random weights, which takes as long to run as a trained one."""
        return self._trainer(config).start().classifier

    def _trainer(self, config: TrainConfig) -> Trainer:
        synthesizer = Synthesizer.create(self._standard, self._scenes)
        class_names = self._standard.class_names
        return Trainer.create(key_for(0, TRAINING), synthesizer, class_names, config)
