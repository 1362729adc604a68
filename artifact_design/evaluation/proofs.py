"""Lower bounds on robust accuracy: our own certificates, and problems for stronger verifiers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from artifact_design.certificates.registry import CERTIFIERS, certifier_for
from artifact_design.certificates.vnnlib import write_properties
from artifact_design.defenses.inference import InferenceDefense, as_defended
from artifact_design.evaluation.arguments import Images, Labels
from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.plan import Plan
from artifact_design.threats.budgets import digital_threat
from artifact_design.threats.norms import Linf, Norm
from patch3d.core.checks import check_labels
from patch3d.core.errors import InputError
from patch3d.data.photos import check_photos
from patch3d.victims.classifier import Classifier


class Certificate(NamedTuple):
    """Which images are proven robust to a threat, and a report's sentences on the method."""

    proven: np.ndarray
    remark: str


def certify(
    classifier: Classifier | InferenceDefense,
    images: Images,
    labels: Labels,
    epsilon: float | None = None,
    *,
    config: AttackConfig = AttackConfig(),
) -> Bool[np.ndarray, " n"]:
    """Tries to prove each image correct under every digital change within `epsilon`.

    Interval bounds cover the Linf ball, and so the L2 ball too. They hold in exact arithmetic,
    and in float32 with the products summed in any order. Few images are certified unless the
    model was trained with the defence `ibp`.

    Args:
        classifier: A model of a built-in architecture.
        images: Shaped (n, h, w, c), as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        epsilon: The ball's radius, on the [0, 1] pixel scale. Left out, it is the config's, which
            is 8/255 by default.
        config: An evaluation's settings, whose `norm` and `epsilon` give the ball.

    Returns:
        One boolean for each image. False means that there is no proof, not that there is an attack.
    """
    threat = _ball(config, epsilon)
    num_classes = as_defended(classifier).surrogate.num_classes
    certifier = certifier_for(classifier, threat)
    if certifier is None:
        requirements = "; or ".join(known.requirement for known in CERTIFIERS.values())
        raise InputError(f"certifying needs {requirements}")
    checked = check_photos(images)
    truth = check_labels(labels, len(checked), num_classes)
    return certifier.certify(classifier, checked, truth, threat)


def export_properties(
    folder: str | Path,
    classifier: Classifier,
    images: Images,
    labels: Labels,
    epsilon: float | None = None,
    *,
    config: AttackConfig = AttackConfig(),
) -> None:
    """Writes `model.onnx`, one VNN-LIB file for each image, and VNN-COMP's `instances.csv`.

    A file describes a misclassified point in the Linf ball, so a verifier's `unsat` means robust.

    Args:
        folder: Where the files go. It is made if it is missing.
        classifier: A model of a built-in architecture.
        images: Shaped (n, h, w, c) as the model takes them, as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        epsilon: The ball's radius, on the [0, 1] pixel scale. Left out, it is the config's, which
            is 8/255 by default.
        config: An evaluation's settings, whose `norm` must be `linf`.
    """
    threat = _ball(config, epsilon)
    if not isinstance(threat, Linf):
        raise InputError(f"norm is {config.norm}, and properties describe boxes; give norm=linf")
    checked = check_photos(images)
    truth = check_labels(labels, len(checked), classifier.num_classes)
    write_properties(Path(folder).expanduser(), classifier, checked, truth, float(threat.epsilon))


def certificates(plan: Plan, labels: np.ndarray) -> dict[str, Certificate]:
    """A certificate for each threat of the plan where certifiers cover all of its attacks."""
    by_threat = {}
    for kind, attacks in plan.config.by_threat(plan.has_palette).items():
        # The attacks of one kind may differ in their threats, as in their number of stickers.
        threats = dict.fromkeys(plan.threat_of(attack) for attack in attacks)
        certifiers = {
            threat: certifier
            for threat in threats
            if (certifier := certifier_for(plan.classifier, threat, plan.goal))
        }
        stay_within = all(attack.spec.stays_within_threat for attack in attacks)
        if not stay_within or len(certifiers) < len(threats):
            continue
        proofs = [
            certifier.certify(plan.classifier, plan.images, labels, threat)
            for threat, certifier in certifiers.items()
        ]
        remarks = dict.fromkeys(certifier.remark for certifier in certifiers.values())
        by_threat[kind] = Certificate(np.all(proofs, 0), " ".join(remarks))
    return by_threat


def _ball(config: AttackConfig, epsilon: float | None) -> Norm:
    return config.ball if epsilon is None else digital_threat(config.norm, float(epsilon))
