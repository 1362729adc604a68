"""What the experiments that train on a standard share."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from artifact_design.evaluation.caveats import accuracy_caveats, collapsed_classes
from artifact_design.experiments.reports import assessment_report
from artifact_design.experiments.reports.design_report import Scored
from artifact_design.experiments.reports.headline import warnings_of
from artifact_design.experiments.shared.assessment import Assessed, Assessment, AssessmentSettings
from artifact_design.search.color_config import ColorConfig
from artifact_design.search.colors import ColorSearch
from artifact_design.search.constraints import Constraints
from artifact_design.signs.saving import save_standard
from artifact_design.signs.standard import Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.numbering import epoch_size
from artifact_design.synthesis.scene_files import load_scenes, save_scenes, scenes_digest
from artifact_design.synthesis.scenes import STYLES
from artifact_design.synthesis.splits import Split, map_split, render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.config import TrainConfig
from artifact_design.training.trainer import Source, Trainer, TrainState
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.settings import Settings, option, setting
from patch3d.data.files import write_json
from patch3d.models.identity import model_record
from patch3d.models.loading import load_classifier
from patch3d.models.networks.weights import save_model
from patch3d.reporting.report import Findings
from patch3d.runner.directory import HISTORY
from patch3d.runner.dry_run import Work, forward_work, training_work
from patch3d.runner.experiment import Experiment, seed_setting
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier
from patch3d.victims.victim import predict

TRAINING, TESTING, ATTACKING, DESIGNING = range(4)


@dataclasses.dataclass(frozen=True)
class StandardSettings(Settings):
    seed: int = seed_setting()
    standard: str = setting(
        "gtsrb7", "gtsrb7, plates, a TOML file, or a folder of whole signs' SVGs.", path=True
    )
    scenes: str = setting("paper", "paper, street, or a CSV that lists signs in photos.", path=True)


@dataclasses.dataclass(frozen=True)
class AttackedSettings(StandardSettings):
    test_images: int = option(6300, "The most held-out images to attack.", 1, 10**6)
    assessment: AssessmentSettings = AssessmentSettings()


@dataclasses.dataclass(frozen=True)
class SearchSettings(AttackedSettings):
    search: ColorConfig = ColorConfig()


def key_for(seed: int, purpose: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), purpose)


class HeldOut:
    """The test images for a saved model: its standard, in its held-out scenes.

    Attributes:
        sha256: A digest of what the images are made from.
    """

    def __init__(self, folder: Path, seed: int) -> None:
        standard = load_standard(folder)
        synthesizer = Synthesizer.create(standard, load_scenes(folder, standard))
        self._split = (key_for(seed, TESTING), synthesizer, "test")
        self.sha256 = digest(
            np.array([standard.sha256, scenes_digest(folder, standard), str(seed)])
        )

    def first(self, most: int) -> Split:
        return render_split(*self._split, most)

    def classify(self, classifier: Classifier) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction, label and scene of every image. The images themselves are not kept."""
        return map_split(*self._split, lambda images: predict(classifier, images))


class StandardExperiment(Experiment):
    """Keeps each model in a folder of the run, beside the standard and scenes that it learnt."""

    def __init__(self, settings: StandardSettings, run: Run) -> None:
        self.run, saved = run, run.folder / "original"
        self.standard = load_standard(saved if run.directory.finished else settings.standard)
        self._scene_source = saved if run.directory.finished else settings.scenes
        self.scenes = load_scenes(self._scene_source, self.standard)
        self.size = self.scenes.backgrounds.shape[2], self.scenes.backgrounds.shape[3]
        self.inputs = {
            "standard_sha256": self.standard.sha256,
            "scenes_sha256": scenes_digest(self._scene_source, self.standard),
        }

    def inputs_in_format_1(self) -> dict[str, str]:
        """It hashed the scenes' pixels. Built-in ones need no check, as a setting names them."""
        record = self.run.directory.record()
        if self._scene_source in STYLES and self._scene_source == record["settings"]["scenes"]:
            return self.inputs | {"scenes_sha256": record["inputs"]["scenes_sha256"]}
        return self.inputs | {"scenes_sha256": digest(self.scenes)}

    def assessment(self, settings: AssessmentSettings) -> Assessment:
        """The evaluation of this standard's models."""
        assessment = Assessment(settings, self.run, self.standard.class_names, self.size)
        self.inputs |= assessment.inputs
        return assessment

    def model(self, name: str) -> Classifier:
        """A model that this run has trained."""
        try:
            return load_classifier(self.run.folder / name)
        except InputError as error:
            raise InputError(
                f"{error}. To make that model again, delete {self.run.folder / name / HISTORY} "
                "and any results.json, and run train.py"
            ) from None

    def save_standard(self, name: str, standard: Standard) -> None:
        save_standard(self.run.folder / name, standard)
        save_scenes(self.run.folder / name, self.scenes)

    def history(self, name: str) -> dict[str, Any]:
        """A model's `losses` and `seconds` of training, and any `validation` and `colors`."""
        return self.run.directory.history(name)

    def train_model(
        self,
        name: str,
        seed: int,
        standard: Standard,
        config: TrainConfig,
        validate: bool = False,
        source: Source | None = None,
    ) -> None:
        """Trains and saves a model, unless the run has it."""

        def fit() -> tuple[Standard, Trainer, TrainState, dict[str, Any]]:
            images = source or Synthesizer.create(standard, self.scenes)
            trainer = Trainer.create(key_for(seed, TRAINING), images, standard.class_names, config)
            return (
                standard,
                trainer,
                self.run.checkpoints.train(name, trainer.start(), trainer.advance, trainer.steps),
                {},
            )

        self._once(name, fit, validate)

    def search_colors(
        self,
        name: str,
        seed: int,
        standard: Standard,
        config: ColorConfig,
        classes: list[int],
        validate: bool = False,
    ) -> None:
        """As `train_model`, with the same first weights and draws, while the colours change."""

        def fit() -> tuple[Standard, Trainer, TrainState, dict[str, Any]]:
            key = key_for(seed, TRAINING)
            search = ColorSearch.create(key, standard, self.scenes, config, classes)
            state = self.run.checkpoints.train(name, search.start(), search.advance, search.steps)
            found = standard.with_colors(state.colors, classes)
            return (
                found,
                search.trainer_at(state.colors),
                state.model,
                {"colors": state.history.tolist()},
            )

        self._once(name, fit, validate)

    def _trainer(self, config: TrainConfig) -> Trainer:
        synthesizer = Synthesizer.create(self.standard, self.scenes)
        return Trainer.create(key_for(0, TRAINING), synthesizer, self.standard.class_names, config)

    def models_work(self, name: str, config: TrainConfig, models: float) -> Work:
        trainer = self._trainer(config)
        return training_work(name, models * trainer.steps, trainer.start(), trainer.advance)

    def colors_work(self, config: ColorConfig, searches: int) -> Work:
        images = config.color_images * (
            len(self.standard.signs) if config.color_classes == "all" else 1
        )
        count = searches * config.iterations * images * 3 * (config.color_attack_steps + 2)
        return forward_work("Colour updates", count, self.untrained(config.training))

    def untrained(self, config: TrainConfig) -> Classifier:
        return self._trainer(config).start().classifier

    def _once(self, name: str, fit: Callable[[], tuple[Any, ...]], validate: bool) -> None:
        if (self.run.folder / name / HISTORY).exists():  # It is written last.
            return
        began = time.monotonic()
        standard, trainer, state, history = fit()
        history |= {"losses": state.losses.tolist(), "seconds": time.monotonic() - began}
        if validate:
            history["validation"] = float(trainer.validate(state.classifier)[0].mean())
        self.save_standard(name, standard)
        save_model(self.run.folder / name, state.spec, state.variables)
        write_json(self.run.folder / name / HISTORY, history)

    def attack(self, assess: Assessment, name: str, seed: int, most: int) -> Assessed:
        """Evaluates a saved model. Benign accuracy is on all of its test images."""
        classifier = self.model(name)
        test = HeldOut(self.run.folder / name, seed)
        identity = model_record(str(self.run.folder / name), classifier)
        self.inputs[f"{name}_model_sha256"] = identity["model_sha256"]
        images, labels, _ = test.first(most)
        identity |= {"images_sha256": test.sha256, "images": str(len(labels))}
        assessed = assess(name, key_for(seed, ATTACKING), classifier, images, labels, identity)
        predictions, all_labels, scenes = test.classify(classifier)
        # What all the images show of the benign accuracy replaces what the attacked ones did.
        on_attacked = accuracy_caveats(predictions[: len(labels)], labels, classifier.class_names)
        outdated = {caveat.name for caveat in on_attacked}
        caveats = (
            *accuracy_caveats(predictions, all_labels, classifier.class_names),
            *(caveat for caveat in assessed.caveats if caveat.name not in outdated),
        )
        return dataclasses.replace(
            assessed, benign=predictions == all_labels, scenes=scenes, caveats=caveats
        )


class SearchExperiment(StandardExperiment):
    """Searches for colours. `config` has its length in steps, which the baselines then share."""

    def __init__(self, settings: SearchSettings, run: Run) -> None:
        super().__init__(settings, run)
        self.settings, search = settings, settings.search
        self.standard = self.standard.with_free(search.free_regions)
        self.classes = self.standard.classes(search.optimized_classes)
        self.config = search.in_steps(
            epoch_size(len(self.standard.signs), self.scenes.blurs.shape[1])
        )
        if not run.directory.finished:
            Constraints.create(self.standard, search.limits, self.classes)

    def over_seeds(
        self, assess: Assessment, folders: Mapping[Any, Sequence[str]]
    ) -> tuple[dict[Any, list[Scored]], Findings]:
        """Evaluates each design's models, one for each seed. The findings have their records."""
        s, found = self.settings, Findings("", {}, {}, {}, {})
        jobs = {
            name: partial(self.attack, assess, name, s.seed + index, s.test_images)
            for names in folders.values()
            for index, name in enumerate(names)
        }
        self.run.jobs.fill_cache({f"attack_{name}": job for name, job in jobs.items()})

        def scored(name: str) -> Scored:
            assessed, history = jobs[name](), self.history(name)
            if not found.sections:
                found.sections["What the model received"] = assessment_report.inputs(assessed)
            found.records[f"{name}/images"] = assessment_report.records(assessed)
            assessed.result.adversarial.file.unlink()
            robust = assessed.result.robust
            return Scored(
                folder=name,
                benign=assessed.benign,
                robust=robust,
                by_threat=assessed.result.by_threat,
                certified=assessed.certified_overall,
                caveats=assessed.caveats,
                collapsed=collapsed_classes(robust, assessed.labels, assessed.class_names),
                scenes=np.asarray(assessed.scenes),
                validation=history["validation"],
                seconds=history["seconds"],
            )

        by_design = {design: list(map(scored, names)) for design, names in folders.items()}
        caveats = {run.folder: run.caveats for runs in by_design.values() for run in runs}
        return by_design, dataclasses.replace(found, warnings=warnings_of(caveats))
