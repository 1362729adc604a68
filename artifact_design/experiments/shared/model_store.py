"""Training, saving and loading the sign classifiers of a run."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from artifact_design.experiments.shared.color_plan import ColorPlan
from artifact_design.experiments.shared.keys import TRAINING, key_for
from artifact_design.search.colors import ColorSearch
from artifact_design.signs.saving import save_standard
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.scene_files import save_scenes
from artifact_design.synthesis.scenes import Scenes
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.config import TrainConfig
from artifact_design.training.trainer import Source, Trainer, TrainState
from patch3d.core.errors import InputError
from patch3d.data.files import write_json
from patch3d.models.loading import load_classifier
from patch3d.models.networks.weights import save_model
from patch3d.runner.directory import HISTORY
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier


class _Trained(NamedTuple):
    """A model that has yet to be saved, with the standard that it learnt."""

    standard: Standard
    trainer: Trainer
    state: TrainState
    history: dict[str, Any]


class ModelStore:
    """Keeps each model in a folder of the run, beside the standard and scenes that it learnt.

    A model's name is the path of that folder within the run. Training resumes from the run's
    checkpoints, and does nothing if the model is saved already.

    Attributes:
        validates: Whether each finished model is scored on validation images, so that the best
            of several seeds can be chosen without looking at the test images.
    """

    def __init__(self, run: Run, scenes: Scenes, validates: bool = False) -> None:
        self.run = run
        self.scenes = scenes
        self.validates = validates

    def folder(self, name: str) -> Path:
        """Returns the folder of a model."""
        return self.run.folder / name

    def classifier(self, name: str) -> Classifier:
        """Loads a model that this run has trained."""
        try:
            return load_classifier(self.folder(name))
        except InputError as error:
            raise InputError(
                f"{error}. To make that model again, delete {self.folder(name) / HISTORY} "
                "and any results.json, and run train.py"
            ) from None

    def standard(self, name: str) -> Standard:
        """Loads the standard that a model learnt."""
        return load_standard(self.folder(name))

    def history(self, name: str) -> dict[str, Any]:
        """Loads a model's `losses` and `seconds` of training, and any `validation` and `colors`."""
        return self.run.directory.history(name)

    def save_standard(self, name: str, standard: Standard) -> None:
        """Saves a standard and the scenes, with no model."""
        save_standard(self.folder(name), standard)
        save_scenes(self.folder(name), self.scenes)

    def train(
        self,
        name: str,
        seed: int,
        standard: Standard,
        config: TrainConfig,
        source: Source | None = None,
    ) -> None:
        """Trains a model and saves it.

        Args:
            name: The model's folder within the run.
            seed: Seeds the first weights and the batches.
            standard: The signs to recognise.
            config: The network, the defence and the length of training.
            source: The images to train on. Left out, they are synthesised from the standard.
        """
        if self._is_saved(name):
            return
        began = time.monotonic()
        if source is None:
            source = Synthesizer.create(standard, self.scenes)
        trainer = Trainer.create(key_for(seed, TRAINING), source, standard.class_names, config)
        state = self.run.checkpoints.train(name, trainer.start(), trainer.advance, trainer.steps)
        self._save(name, _Trained(standard, trainer, state, history={}), began)

    def search_colors(self, name: str, seed: int, plan: ColorPlan) -> None:
        """Trains a model while its standard's colours are optimised, and saves both.

        The first weights and the draws are those that `train` has with the same seed.
        """
        if self._is_saved(name):
            return
        began = time.monotonic()
        key = key_for(seed, TRAINING)
        search = ColorSearch.create(key, plan.standard, self.scenes, plan.config, plan.classes)
        state = self.run.checkpoints.train(name, search.start(), search.advance, search.steps)
        trained = _Trained(
            standard=plan.standard.with_colors(state.colors, plan.classes),
            trainer=search.trainer_at(state.colors),
            state=state.model,
            history={"colors": state.history.tolist()},
        )
        self._save(name, trained, began)

    def _is_saved(self, name: str) -> bool:
        return (self.folder(name) / HISTORY).exists()  # `_save` writes this file last.

    def _save(self, name: str, trained: _Trained, began: float) -> None:
        state = trained.state
        history = dict(trained.history)
        history["losses"] = state.losses.tolist()
        history["seconds"] = time.monotonic() - began
        if self.validates:
            robust, _ = trained.trainer.validate(state.classifier)
            history["validation"] = float(robust.mean())
        self.save_standard(name, trained.standard)
        save_model(self.folder(name), state.spec, state.variables)
        write_json(self.folder(name) / HISTORY, history)
