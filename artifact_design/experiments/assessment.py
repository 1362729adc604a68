"""An experiment's robustness evaluation: its settings, and running it resumably."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from artifact_design.attacks.ensemble import AttackResult, run_stages
from artifact_design.attacks.stages import Stage
from artifact_design.attacks.suite import DIGITAL, AttackConfig
from artifact_design.certificates import certify, check_property_size, export_properties
from artifact_design.evaluation import curve_stages
from patch3d.core.checkpoints import progress_bar
from patch3d.core.classifier import Classifier, Preprocessing, digest
from patch3d.core.errors import InputError
from patch3d.core.estimate import Work, passes
from patch3d.core.extras import optional
from patch3d.core.images import open_image
from patch3d.core.photos import fingerprint
from patch3d.core.runs import Run
from patch3d.core.settings import Numbers, Settings, setting
from patch3d.core.statistics import Rate, rate
from patch3d.models.network import Network
from patch3d.printing import parse_palette


@dataclasses.dataclass(frozen=True)
class AssessmentSettings(Settings):
    attack: AttackConfig = AttackConfig()
    budgets: Numbers | None = setting(
        None, "Increasing epsilons or sticker areas, for a curve.", 0, 10**4, evaluation=True
    )
    mask: str | None = setting(
        None, "For rp2: an image, white under the stickers.", evaluation=True, path=True
    )
    palette: str | None = setting(
        None, "For the rp2 attacks: printable colours, as in 000000,c1121c,white.", evaluation=True
    )
    properties: int | None = setting(
        None, "Export the model and so many images for a verifier.", 1, 10**6, evaluation=True
    )
    min_robust_accuracy: float | None = setting(
        None, "Exit with status 1 below this share, or if unreliable.", 0, 1, evaluation=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.properties and self.attack.norm != "linf":
            raise InputError("properties describe boxes; give norm=linf, or leave them out")


@dataclasses.dataclass(frozen=True, eq=False)
class Assessed:
    """One model's evaluation.

    Attributes:
        curves: Results whose `survived` follow the budgets.
        benign: Which images are correct unattacked, perhaps of more than were attacked.
        certified: Which are proven robust to the digital attacker, if the model allows proofs.
        scenes: For synthetic images, each one's scene.
    """

    class_names: tuple[str, ...]
    images: Any
    labels: np.ndarray
    result: AttackResult
    curves: dict[str, AttackResult]
    benign: np.ndarray
    certified: np.ndarray | None
    scenes: np.ndarray | None = None

    def rate(self, outcomes: np.ndarray, among: Any = slice(None)) -> Rate:
        """The rate of the first images' outcomes, with an interval that respects shared scenes."""
        scenes = None if self.scenes is None else self.scenes[: len(outcomes)][among]
        return rate(outcomes[among], scenes)

    @property
    def warnings(self) -> list[str]:
        results = [self.result, *self.curves.values()]
        return list(dict.fromkeys(text for result in results for text in result.warnings))


class Assessment:
    """Constructing one checks the settings against a model's classes and image size."""

    def __init__(
        self,
        settings: AssessmentSettings,
        run: Run,
        class_names: tuple[str, ...],
        size: tuple[int, int],
        differentiable: bool = True,
        description: Settings | None = None,
    ) -> None:
        self.settings, self.run, self.description = settings, run, description
        if settings.properties:
            optional("onnx", "onnx", "exporting properties")
            check_property_size(settings.properties, size)
        self.mask = _read_mask(Path(settings.mask)) if settings.mask else None
        self.palette = parse_palette(settings.palette).tolist() if settings.palette else None
        stand_in = Classifier(
            Partial(lambda x: x), class_names, Preprocessing(size), differentiable=differentiable
        )
        plans = self._plans(jax.random.key(0), stand_in, np.zeros((1, *size, 3), np.uint8))
        self._cost = sum(stage.cost for stages in plans.values() for stage in stages)

    def work(self, images: float, classifier: Classifier) -> Work:
        return passes("Attacks", images * self._cost, classifier)

    def _plans(
        self, key: jax.Array, classifier: Classifier, images: np.ndarray
    ) -> dict[str, list[Stage]]:
        """The main evaluation's stages under the name "", then each curve's."""
        config, budgets = self.settings.attack, self.settings.budgets
        plans = {"": config.stages(key, classifier, images, self.mask, self.palette)}
        if budgets:
            for name in config.given if config.order == "independent" else [config.attacks]:
                one = config.updated({"attacks": name})
                palette = self.palette if "rp2" in name else None
                plans[name] = curve_stages(key, classifier, images, one, budgets, palette)
        return plans

    def __call__(
        self,
        name: str,
        key: jax.Array,
        classifier: Classifier,
        images: Any,
        labels: np.ndarray,
    ) -> Assessed:
        config, results = self.settings.attack, {}
        inputs = digest(
            (classifier, fingerprint(images), labels, jax.random.key_data(key), self.mask)
        )
        for plan, stages in self._plans(key, classifier, images).items():
            work = repr(
                (
                    inputs,
                    jax.tree.structure(classifier.forward.args),
                    config,
                    self.settings.budgets,
                    self.palette,
                    self.description,
                    plan,
                )
            )
            code = hashlib.sha256(work.encode()).hexdigest()[:16]
            storage = (
                self.run.memo(code),
                self.run.scratch(f"{code}-{name.replace('/', '-')}", images.shape),
            )
            independent = config.order == "independent" and not plan
            title = f"{name}: {plan} curve" if plan else f"attacking {name}"
            with progress_bar(title, len(labels) * sum(stage.cost for stage in stages)) as bar:
                results[plan] = run_stages(
                    key, classifier, images, labels, stages, independent, bar.update, *storage
                )
        result = results.pop("")
        certified = None
        if isinstance(classifier, Network) and set(config.names) & set(DIGITAL):
            certified = certify(classifier, images, labels, min(config.epsilon, 1))
        if most := self.settings.properties:
            some = np.arange(min(most, len(labels)))
            folder = (
                self.run.folder
                / "verification"
                / f"{name.replace('/', '-')}_{inputs[:8]}_{255 * config.epsilon:g}"
            )
            export_properties(folder, classifier, images[some], labels[some], config.epsilon)
        names = classifier.class_names
        return Assessed(names, images, labels, result, results, result.benign, certified)

    def failure(self, accuracy: float, warnings: Sequence[str]) -> str | None:
        """Why the model does not pass `min_robust_accuracy`, if it does not."""
        least = self.settings.min_robust_accuracy
        if least is not None and accuracy < least:
            return f"robust accuracy is {accuracy:.2%}, below the required {least:.2%}"
        if least is not None and warnings:
            return "the evaluation is unreliable, so it cannot show the required robust accuracy"
        return None


def _read_mask(file: Path) -> np.ndarray:
    pixels = np.asarray(open_image(file).convert("LA"))
    return pixels.min(-1) > 127
