"""Train the original and a colour-optimised standard on equal budgets, and compare them."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from artifact_design.attacks.apgd import APGD
from artifact_design.attacks.ensemble import AttackResult, predict, run_attacks
from artifact_design.attacks.norms import Linf
from artifact_design.colors import ColorConfig, ColorSearch
from artifact_design.gtsrb import load_gtsrb
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard, save_standard
from artifact_design.synthesis import Split, Synthesizer, render_split
from artifact_design.training import Trainer
from patch3d.core import plots
from patch3d.core.classifier import digest
from patch3d.core.experiment import Experiment, ExperimentSettings
from patch3d.core.files import read_json, write_json
from patch3d.core.images import to_bytes
from patch3d.core.report import Figure, Findings, Table
from patch3d.core.runs import Run, progress_bar
from patch3d.core.settings import setting
from patch3d.core.statistics import format_rate, rate
from patch3d.models.weights import load_classifier, save_model

ARMS = ("original", "optimized")


@dataclasses.dataclass(frozen=True)
class SignsSettings(ExperimentSettings):
    standard: str = setting("gtsrb7", "A built-in standard's name, or a TOML file.", path=True)
    test_images: int = setting(
        6300, "The most held-out images to evaluate on.", 1, 10**6, evaluation=True
    )
    gtsrb: str | None = setting(
        None, "GTSRB's folder, to score real photographs too.", evaluation=True, path=True
    )
    search: ColorConfig = ColorConfig()


@dataclasses.dataclass(frozen=True)
class _Arm:
    """One standard's evaluation."""

    standard: Standard
    test: Split
    result: AttackResult


class SignsExperiment(Experiment):
    name = "signs"
    defaults = SignsSettings()

    def __init__(self, settings: SignsSettings, run: Run) -> None:
        self.settings, self.run = settings, run
        self.standard = load_standard(
            self._folder("original") if run.finished else settings.standard
        )
        self.inputs = {"standard_sha256": digest(self.standard)}
        self.real = load_gtsrb(settings.gtsrb, self.standard) if settings.gtsrb else None

    def _folder(self, arm: str) -> Path:
        """Holds the arm's standard and its model."""
        return self.run.folder / arm

    def _key(self, index: int) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.settings.seed), index)

    def train(self) -> None:
        config, standard = self.settings.search, self.standard
        synthesizer, steps = Synthesizer.create(standard), config.training.steps
        # One trainer for both: the same first weights, scenes, augmentations and steps.
        trainer = Trainer(self._key(0), synthesizer, standard.class_names, config.training)
        search = ColorSearch(trainer, config)
        original = self.run.train("original", trainer.start(), trainer.advance, steps)
        found = self.run.train("optimized", search.start(), search.advance, steps)
        standards, models = (standard, standard.with_colors(found.colors)), (original, found.model)
        for arm, design, model in zip(ARMS, standards, models, strict=True):
            save_standard(self._folder(arm), design)
            save_model(self._folder(arm), model.spec, model.variables)
        losses = {arm: model.losses.tolist() for arm, model in zip(ARMS, models, strict=True)}
        history = {"losses": losses, "colors": found.history.tolist()}
        write_json(self.run.folder / "training.json", history)

    def _evaluate_arm(self, arm: str) -> _Arm:
        standard, classifier = load_standard(self._folder(arm)), load_classifier(self._folder(arm))
        test = render_split(
            self._key(1), Synthesizer.create(standard), "test", self.settings.test_images
        )
        attack = APGD(Linf(self.settings.search.training.defense.epsilon))
        with progress_bar(f"attacking {arm}", len(test.labels), "image") as bar:
            result = run_attacks(
                self._key(2), classifier, test.images, test.labels, [attack], bar.update
            )
        return _Arm(standard, test, result)

    def evaluate(self) -> Findings:
        arms = {name: self._evaluate_arm(name) for name in ARMS}
        names, epsilon = self.standard.class_names, self.settings.search.training.defense.epsilon
        metrics: dict[str, Any] = {"classes": names}
        summary: dict[str, str] = {}
        records = {"test_images": _records(arms)}
        for name, arm in arms.items():
            rates = {"benign": rate(arm.result.benign), "robust": rate(arm.result.robust)}
            metrics[name] = {"colors": np.asarray(arm.standard.colors).tolist(), **rates}
            summary |= {
                f"{name.capitalize()}, {k} accuracy": format_rate(v) for k, v in rates.items()
            }
        gain = metrics["optimized"]["robust"]["value"] - metrics["original"]["robust"]["value"]
        summary["Gain in robust accuracy"] = f"{100 * gain:+.1f} points"
        if self.real is not None:
            # Real signs follow the original standard, so only its model is scored on them.
            predictions = predict(load_classifier(self._folder("original")), self.real.pixels)
            metrics["original"]["gtsrb_benign"] = real = rate(predictions == self.real.labels)
            summary["Original, accuracy on real GTSRB photos"] = format_rate(real)
            columns = (map(str, self.real.files), np.asarray(self.real.labels), predictions)
            records["gtsrb"] = Table(
                ["file", "label", "prediction"], list(zip(*columns, strict=True))
            )
        losses = read_json(self.run.folder / "training.json")["losses"]
        artwork = [list(arm.standard.artwork()) for arm in arms.values()]
        return Findings(
            title=f"Colours for the standard {self.standard.name}",
            metrics=metrics,
            summary=summary,
            sections={
                "The signs": [
                    Figure("signs", "The signs before and after.", _gallery(artwork, names, ARMS)),
                    "The search is free to choose any colour, also one that people read poorly.",
                ],
                "Accuracy": [
                    f"An image is robust if it stays correct under 100 steps of APGD-CE within an "
                    f"Linf distance of {255 * epsilon:.4g}/255. Both standards are tested in the "
                    "same held-out scenes with the same augmentations. The intervals cover the "
                    "draw of images in those scenes, not other scenes or training seeds.",
                    _by_class(arms),
                    _samples(arms),
                ],
                "Training": [Figure("loss", "The adversarial loss.", plots.loss_curves(losses))],
            },
            records=records,
        )


def _gallery(rows: list[list[Any]], names: tuple[str, ...], row_names: Any) -> bytes:
    """One column for each class, wrapped after eight."""
    starts = range(0, len(names), 8)
    return plots.gallery(
        [row[i : i + 8] for i in starts for row in rows],
        [names[i : i + 8] if r == 0 else () for i in starts for r in range(len(rows))],
        [name for _ in starts for name in row_names],
    )


def _samples(arms: dict[str, _Arm]) -> Figure:
    names = arms["original"].standard.class_names[:8]
    rows = {
        f"{name}{suffix}": list(images[: len(names)])
        for name, arm in arms.items()
        for suffix, images in (("", arm.test.images), (", attacked", arm.result.adversarial))
    }
    caption = "The first held-out images. Where the attack failed, the image is unchanged."
    return Figure("samples", caption, _gallery(list(rows.values()), names, list(rows)))


def _by_class(arms: dict[str, _Arm]) -> Table:
    rows, standard = [], arms["optimized"].standard
    for label, name in enumerate(standard.class_names):
        chosen = arms["original"].test.labels == label
        if chosen.any():
            rates = [format_rate(rate(arm.result.robust[chosen])) for arm in arms.values()]
            rows.append([name, "#" + to_bytes(standard.colors[label]).tobytes().hex(), *rates])
    return Table(["Class", "New colour", "Original, robust", "Optimized, robust"], rows)


def _records(arms: dict[str, _Arm]) -> Table:
    rows = [
        (name, index, arm.standard.class_names[label], scene, int(benign), int(robust))
        for name, arm in arms.items()
        for index, (label, scene, benign, robust) in enumerate(
            zip(arm.test.labels, arm.test.scenes, arm.result.benign, arm.result.robust, strict=True)
        )
    ]
    return Table(["standard", "image", "class", "scene", "benign", "robust"], rows)
