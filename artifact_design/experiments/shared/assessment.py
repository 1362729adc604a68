"""An experiment's robustness evaluation: its settings, and running it resumably."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from artifact_design.attacks.stages import Stage
from artifact_design.certificates.vnnlib import check_property_size
from artifact_design.defenses.inference import Undefended
from artifact_design.evaluation.api import with_remarks
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.plan import Plan, check_curve
from artifact_design.evaluation.proofs import Certificate, certificates, export_properties
from artifact_design.evaluation.result import AttackResult
from artifact_design.evaluation.wording import threats_in_words
from artifact_design.evaluation.worst_case import run_stages
from artifact_design.experiments.shared.curves import curve_configs, reconcile
from artifact_design.threats.kinds import NORM_BALL
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.extras import optional
from patch3d.core.hashing import digest
from patch3d.core.setting_values import Numbers
from patch3d.core.settings import Settings, option
from patch3d.core.statistics import Rate, rate
from patch3d.core.version import __version__
from patch3d.data.images import open_image
from patch3d.runner.dry_run import Work, forward_work
from patch3d.runner.progress import progress_bar
from patch3d.runner.run import Run
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing

_MAIN = ""  # Stands for the main evaluation among the names of the curves.


@dataclasses.dataclass(frozen=True)
class AssessmentSettings(Settings):
    """The attacks, and what an experiment does around them."""

    attack: AttackConfig = AttackConfig()
    budgets: Numbers | None = option(
        None, "Increasing epsilons or sticker areas, for a curve of robust accuracy.", 0, 10**4
    )
    mask: str | None = option(
        None, "For the attack rp2: an image that is white under the stickers.", path=True
    )
    palette: str | None = option(
        None, "For the rp2 attacks: the printable colours, as in 000000,c1121c,white."
    )
    properties: int | None = option(
        None, "Export the model and so many images as problems for a verifier.", 1, 10**6
    )
    min_robust_accuracy: float | None = option(
        None, "Exit with status 1 if the robust accuracy is below this share, or unreliable.", 0, 1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.properties and self.attack.norm != "linf":
            raise InputError("properties describe boxes; give norm=linf, or leave them out")

    @property
    def threats(self) -> dict[str, str]:
        """Each threat that is evaluated, with the attacker's limits in words."""
        return threats_in_words(self.attack, has_palette=bool(self.palette))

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
            reasons.pop("norm", None)
            reasons.pop("epsilon", None)
        return reasons


@dataclasses.dataclass(frozen=True, eq=False)
class Assessed:
    """One model's evaluation.

    Attributes:
        target: The index of the goal's target, if it has one.
        curves: Results whose `survived` follow the budgets.
        benign: Which images are correct unattacked, perhaps of more than were attacked.
        certified: By threat, the proofs of robustness, where a certifier covers it.
        caveats: Reasons not to rely on the figures.
        scenes: For synthetic images, each one's scene.
    """

    class_names: tuple[str, ...]
    images: Any
    labels: np.ndarray
    result: AttackResult
    curves: dict[str, AttackResult]
    benign: np.ndarray
    certified: dict[str, Certificate]
    caveats: tuple[Caveat, ...]
    scenes: np.ndarray | None = None
    target: int | None = None

    def rate(self, outcomes: np.ndarray, among: Any = slice(None)) -> Rate:
        """The rate of the first images' outcomes, with an interval that respects shared scenes."""
        scenes = None if self.scenes is None else self.scenes[: len(outcomes)][among]
        return rate(outcomes[among], scenes)

    @property
    def certified_overall(self) -> np.ndarray | None:
        """Which images are proven robust to every threat, if each threat has a certificate."""
        if self.certified.keys() != self.result.by_threat.keys():
            return None
        return np.all([certificate.proven for certificate in self.certified.values()], 0)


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
        plan = self._plan(jax.random.key(0), stand_in, np.zeros((1, *size, 3), np.uint8))
        self._cost = sum(stage.cost for stages in self._stages(plan).values() for stage in stages)

    def work(self, images: float, classifier: Classifier) -> Work:
        """What attacking so many images takes at most, for `--dry_run`."""
        return forward_work("Attacks", images * self._cost, classifier)

    def _plan(self, key: jax.Array, classifier: Classifier, images: Any) -> Plan:
        return Plan(self.settings.attack, key, classifier, images, self.mask, self.palette)

    def _curves(self) -> dict[str, AttackConfig]:
        if not self.settings.budgets:
            return {}
        return curve_configs(self.settings.attack, has_palette=bool(self.palette))

    def _stages(self, plan: Plan) -> dict[str, list[Stage]]:
        """The main evaluation's stages under `_MAIN`, and then each curve's under its name."""
        stages = {_MAIN: plan.stages()}
        for name, config in self._curves().items():
            takes_inks = any(attack.spec.takes_inks for attack in config.members)
            palette = self.palette if takes_inks else None
            check_curve(config, has_palette=bool(palette))
            curve = dataclasses.replace(plan, config=config, mask=None, palette=palette)
            stages[name] = curve.curve_stages(self.settings.budgets or ())
        return stages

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
        plan = self._plan(key, classifier, images)
        subject = _short_digest(
            repr((dict(identity) | self.inputs, jax.random.key_data(key).tolist()))
        )
        curves = {
            part: self._run(name, subject, part, plan, stages, labels)
            for part, stages in self._stages(plan).items()
        }
        result = with_remarks(curves.pop(_MAIN), plan)
        for part, config in self._curves().items():
            reconcile(result, curves[part], config, self.settings.budgets or ())
        certified = certificates(plan, labels)
        if self.settings.properties:
            self._export_properties(name, subject, plan, labels)
        caveats = [caveat for part in (result, *curves.values()) for caveat in part.caveats]
        return Assessed(
            class_names=classifier.class_names,
            images=images,
            labels=labels,
            result=result,
            curves=curves,
            benign=result.benign,
            certified=certified,
            caveats=tuple(dict.fromkeys(caveats)),
            target=int(plan.goal.target) if plan.goal.uses_target else None,
        )

    def _run(
        self,
        name: str,
        subject: str,
        part: str,
        plan: Plan,
        stages: list[Stage],
        labels: np.ndarray,
    ) -> AttackResult:
        """Runs the main evaluation or one curve, and saves its steps in the run's cache."""
        is_main = part == _MAIN
        work = self._cache_name(subject, part)
        title = f"attacking {name}" if is_main else f"{name}: {part} curve"
        with progress_bar(title, len(labels) * sum(stage.cost for stage in stages)) as bar:
            return run_stages(
                plan.key,
                Undefended(plan.classifier),
                plan.images,
                labels,
                stages,
                plan.goal,
                independent=is_main and plan.config.order == "independent",
                progress=bar.update,
                memo=self.run.cache.memo(work),
                store=self.run.cache.array(f"{work}-{_file_name(name)}", plan.images.shape),
            )

    def _cache_name(self, subject: str, part: str) -> str:
        """Differs between evaluations whose steps differ. Unfinished runs hold files so named."""
        values = self.settings.attack.recorded()
        for name in ("goal", "target"):
            if values[name] is None:
                del values[name]
        config = ", ".join(f"{name}={value!r}" for name, value in values.items())
        return _short_digest(
            f"({__version__!r}, {subject!r}, AttackConfig({config}), "
            f"{self.settings.budgets!r}, {self.palette!r}, {part!r})"
        )

    def _export_properties(self, name: str, subject: str, plan: Plan, labels: np.ndarray) -> None:
        rows = np.arange(len(labels))[: self.settings.properties]
        epsilon = plan.config.epsilon
        folder = f"{_file_name(name)}_{subject[:8]}_{255 * epsilon:g}"
        destination = self.run.folder / "verification" / folder
        export_properties(destination, plan.classifier, plan.images[rows], labels[rows], epsilon)


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _file_name(model_name: str) -> str:
    return model_name.replace("/", "-")


def _read_mask(file: Path) -> np.ndarray:
    """True where the image is both light and opaque."""
    grey_and_alpha = np.asarray(open_image(file).convert("LA"))
    return grey_and_alpha.min(-1) > 127
