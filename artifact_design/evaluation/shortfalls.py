"""The ways in which the chosen attacks fall short of a full evaluation, whatever the model."""

from collections.abc import Iterator

from artifact_design.attacks.registry import ENSEMBLES, ChosenAttack
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import AttackConfig
from artifact_design.threats.kinds import MASKED_STICKERS, NORM_BALL
from patch3d.victims.classifier import Classifier


def shortfalls(config: AttackConfig, classifier: Classifier, has_palette: bool) -> list[Caveat]:
    """Each reason why a stronger search within the same threat may break more images."""
    caveats: list[Caveat] = []
    for threat, attacks in config.by_threat(has_palette).items():
        of_threat = [*_cut_budgets(config, attacks)]
        if threat == NORM_BALL:
            of_threat += _digital(config, attacks, classifier)
        else:
            of_threat += _physical(config, threat, attacks, has_palette)
        caveats += [caveat._replace(threat=threat) for caveat in of_threat]
    return caveats


def _cut_budgets(config: AttackConfig, attacks: list[ChosenAttack]) -> Iterator[Caveat]:
    published: dict[str, int] = {}  # By setting, the greatest budget that it falls short of.
    for attack in attacks:
        setting = attack.spec.steps_setting
        if config.steps_of(attack) < attack.spec.published_steps:
            published[setting] = max(published.get(setting, 0), attack.spec.published_steps)
    cuts = [
        f"{setting} is {getattr(config, setting):,} of the published {steps:,}"
        for setting, steps in sorted(published.items())
    ]
    if cuts:
        yield Caveat(
            "a cut budget",
            f"The attacks ran on a cut budget ({'; '.join(cuts)}), so the robust accuracy may be "
            "too high. Restore the budget for a figure to rely on.",
        )


def _digital(
    config: AttackConfig, attacks: list[ChosenAttack], classifier: Classifier
) -> Iterator[Caveat]:
    if config.epsilon == 0:
        yield Caveat(
            "no attack budget",
            "Epsilon is 0, so nothing was attacked, and the robust accuracy is the benign one.",
        )
    names = [attack.name for attack in attacks]
    missing = [name for name in ENSEMBLES["autoattack"] if name not in names]
    is_rand_version = classifier.randomized and "autoattack_rand" in config.given
    if names == ["square"]:
        yield Caveat(
            "a search without gradients",
            "Square, which searches without gradients, was the only digital attack. Attacks with "
            "gradients often break far more; run autoattack on a form of the model that has them.",
        )
    elif missing and not is_rand_version:
        yield Caveat(
            "a partial ensemble",
            f"This is a partial ensemble: of AutoAttack's four attacks, {', '.join(missing)} did "
            "not run, so the robust accuracy may be too high. Run autoattack for a figure to "
            "rely on.",
        )


def _physical(
    config: AttackConfig, threat: str, attacks: list[ChosenAttack], has_palette: bool
) -> Iterator[Caveat]:
    if threat != MASKED_STICKERS:  # Under a given mask, there is no position to search for.
        yield Caveat(
            "one placement of the stickers",
            "Each sticker attack tries one placement on an image, as its paper does. An attacker "
            "who searches positions and target classes can leave far fewer images robust, so this "
            "figure compares with the papers', but is no worst case.",
        )
    if has_palette and config.printability and any(attack.spec.takes_inks for attack in attacks):
        yield Caveat(
            "a printability penalty",
            "The printability score held the stickers back. They are made of the palette's inks "
            "without it, so leave printability at 0 for the stronger attack.",
        )
