"""An experiment's robustness evaluation: its settings, and running it resumably."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from artifact_design.certificates.intervals import certify, check_property_size, export_properties
from artifact_design.evaluation.api import curve_stages, with_recipe
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.stages import NORM_BALL, Stage
from artifact_design.evaluation.worst_case import AttackResult, run_stages
from artifact_design.experiments.reports.headline import gate_failure
from artifact_design.experiments.shared.curves import reconcile
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.extras import optional
from patch3d.core.hashing import digest
from patch3d.core.settings import Numbers, Settings, setting
from patch3d.core.statistics import Rate, rate
from patch3d.core.version import __version__
from patch3d.data.images import open_image
from patch3d.models.networks.network import Network
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing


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

    @property
    def threats(self) -> dict[str, str]:
        """Each threat that is evaluated, with the attacker's limits in words."""
        return self.attack.threats(has_palette=bool(self.palette))

    @property
    def attacker(self) -> str:
        """All the threats in words."""
        return " or ".join(self.threats.values())

    def unused(self) -> dict[str, str]:
        reasons = self.attack.unused_inks(has_palette=bool(self.palette))
        if NORM_BALL in self.threats and len(self.threats) > 1:
            reasons["budgets"] = "one list cannot hold both epsilons and areas"
        return reasons

    def ignored(self, training: bool = True) -> dict[str, str]:
        reasons = super().ignored(training)
        if self.properties:  # They describe the digital threat, whichever attacks run.
            reasons = {
                name: why for name, why in reasons.items() if name not in ("norm", "epsilon")
            }
        return reasons


@dataclasses.dataclass(frozen=True, eq=False)
class Assessed:
    """One model's evaluation.

    Attributes:
        curves: Results whose `survived` follow the budgets.
        benign: Which images are correct unattacked, perhaps of more than were attacked.
        certified: Which are proven robust to the digital attacker, if the model allows proofs.
        caveats: Reasons not to rely on the figures.
        scenes: For synthetic images, each one's scene.
    """

    class_names: tuple[str, ...]
    images: Any
    labels: np.ndarray
    result: AttackResult
    curves: dict[str, AttackResult]
    benign: np.ndarray
    certified: np.ndarray | None
    caveats: tuple[Caveat, ...]
    scenes: np.ndarray | None = None

    def rate(self, outcomes: np.ndarray, among: Any = slice(None)) -> Rate:
        """The rate of the first images' outcomes, with an interval that respects shared scenes."""
        scenes = None if self.scenes is None else self.scenes[: len(outcomes)][among]
        return rate(outcomes[among], scenes)

    @property
    def certified_overall(self) -> np.ndarray | None:
        """`certified` where it bounds `result.robust`, as it does if no other threat was tried."""
        return self.certified if len(self.result.by_threat) == 1 else None


class Assessment:
    """Constructing one checks the settings against a model's classes and image size.

    Attributes:
        inputs: The digest of the mask, if there is one, for the run's record.
    """

    def __init__(
        self,
        settings: AssessmentSettings,
        run: Run,
        class_names: tuple[str, ...],
        size: tuple[int, int],
        differentiable: bool = True,
    ) -> None:
        self.settings = settings
        self.run = run
        if settings.properties:
            optional("onnx", "onnx", "exporting properties")
            check_property_size(settings.properties, size)
        self.mask = _read_mask(Path(settings.mask)) if settings.mask else None
        self.inputs = {} if self.mask is None else {"mask_sha256": digest(self.mask)}
        self.palette = parse_palette(settings.palette).tolist() if settings.palette else None
        stand_in = Classifier(
            Partial(lambda x: x), class_names, Preprocessing(size), differentiable=differentiable
        )
        plans = self._plans(jax.random.key(0), stand_in, np.zeros((1, *size, 3), np.uint8))
        self._cost = sum(stage.cost for stages in plans.values() for stage in stages)

    def work(self, images: float, classifier: Classifier) -> Work:
        return forward_work("Attacks", images * self._cost, classifier)

    def _curves(self) -> list[AttackConfig]:
        """The attacks of each curve: each on its own, or those of a threat together."""
        config, threats = self.settings.attack, self.settings.threats
        if not self.settings.budgets:
            return []
        if config.order == "independent":
            return [config.updated({"attacks": name}) for name in config.given]
        if len(threats) == 1 or NORM_BALL in threats:
            return [config]
        groups: dict[str, list[str]] = {threat: [] for threat in threats}
        for name in config.names:
            groups[config.threat_of(name, bool(self.palette))].append(name)
        return [config.updated({"attacks": ",".join(names)}) for names in groups.values()]

    def _plans(
        self, key: jax.Array, classifier: Classifier, images: np.ndarray
    ) -> dict[str, list[Stage]]:
        """The main evaluation's stages under the name "", then each curve's under its attacks'."""
        plans = {"": self.settings.attack.stages(key, classifier, images, self.mask, self.palette)}
        for curve in self._curves():
            palette = self.palette if any("rp2" in name for name in curve.names) else None
            budgets = self.settings.budgets or ()
            plans[",".join(curve.attacks)] = curve_stages(
                key, classifier, images, curve, budgets, palette
            )
        return plans

    def __call__(
        self,
        name: str,
        key: jax.Array,
        classifier: Classifier,
        images: Any,
        labels: np.ndarray,
        identity: Mapping[str, str],
    ) -> Assessed:
        """Attacks a model, reusing whatever an interrupted evaluation of the same has saved.

        Args:
            name: The model's, for progress and files.
            key: For the attacks' random draws.
            classifier: The model.
            images: An array or a stream.
            labels: Their classes.
            identity: Digests of what the model and the images are made from. They must not
                depend on the processor, or a resumed evaluation would begin again.
        """
        config = self.settings.attack
        subject = _code(dict(identity) | self.inputs, jax.random.key_data(key).tolist())
        results = {}
        for plan, stages in self._plans(key, classifier, images).items():
            work = _code(__version__, subject, config, self.settings.budgets, self.palette, plan)
            title = f"{name}: {plan} curve" if plan else f"attacking {name}"
            with progress_bar(title, len(labels) * sum(stage.cost for stage in stages)) as bar:
                results[plan] = run_stages(
                    key,
                    classifier,
                    images,
                    labels,
                    stages,
                    independent=config.order == "independent" and not plan,
                    progress=bar.update,
                    memo=self.run.cache.memo(work),
                    store=self.run.cache.array(f"{work}-{name.replace('/', '-')}", images.shape),
                )
        result = with_recipe(results.pop(""), config, classifier, bool(self.palette))
        for curve in self._curves():
            reconcile(result, results[",".join(curve.attacks)], curve, self.settings.budgets or ())
        certified = None
        if isinstance(classifier, Network) and NORM_BALL in result.by_threat:
            certified = certify(classifier, images, labels, min(config.epsilon, 1))
        if most := self.settings.properties:
            some = np.arange(min(most, len(labels)))
            folder = f"{name.replace('/', '-')}_{subject[:8]}_{255 * config.epsilon:g}"
            destination = self.run.folder / "verification" / folder
            export_properties(destination, classifier, images[some], labels[some], config.epsilon)
        caveats = [caveat for each in (result, *results.values()) for caveat in each.caveats]
        return Assessed(
            class_names=classifier.class_names,
            images=images,
            labels=labels,
            result=result,
            curves=results,
            benign=result.benign,
            certified=certified,
            caveats=tuple(dict.fromkeys(caveats)),
        )

    def failure(self, accuracy: float, caveats: Sequence[Caveat]) -> str | None:
        """Why the model does not pass `min_robust_accuracy`, if it does not."""
        return gate_failure(self.settings.min_robust_accuracy, accuracy, caveats)


def _code(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _read_mask(file: Path) -> np.ndarray:
    pixels = np.asarray(open_image(file).convert("LA"))
    return pixels.min(-1) > 127
