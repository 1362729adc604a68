"""The ways in which the chosen attacks fall short of a full evaluation, whatever the model."""

from collections.abc import Iterator

from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.config import DIGITAL, ENSEMBLES, AttackConfig, published_steps
from patch3d.victims.classifier import Classifier


def shortfalls(config: AttackConfig, classifier: Classifier, has_palette: bool) -> list[Caveat]:
    """Each reason why a stronger search within the same threat may break more images."""
    caveats: list[Caveat] = []
    for threat in config.threats(has_palette):
        names = [name for name in config.names if config.threat_of(name, has_palette) == threat]
        reasons = [*_cut_budgets(config, names)]
        if names[0] in DIGITAL:
            reasons += _digital(config, names, classifier)
        else:
            reasons += _physical(config, names, has_palette)
        caveats += [Caveat(name, explanation, threat) for name, explanation in reasons]
    return caveats


def _cut_budgets(config: AttackConfig, names: list[str]) -> Iterator[tuple[str, str]]:
    cuts = []
    steps = max((published_steps(name) for name in names if name != "square"), default=0)
    if config.iterations and config.iterations < steps:
        cuts.append(f"iterations is {config.iterations:,} of the published {steps:,}")
    if "square" in names and config.square_queries < AttackConfig.square_queries:
        cuts.append(
            f"square_queries is {config.square_queries:,} of the published "
            f"{AttackConfig.square_queries:,}"
        )
    if cuts:
        yield (
            "a cut budget",
            f"The attacks ran on a cut budget ({'; '.join(cuts)}), so the robust accuracy may be "
            "too high. Restore the budget for a figure to rely on.",
        )


def _digital(
    config: AttackConfig, names: list[str], classifier: Classifier
) -> Iterator[tuple[str, str]]:
    if config.epsilon == 0:
        yield (
            "no attack budget",
            "Epsilon is 0, so nothing was attacked, and the robust accuracy is the benign one.",
        )
    missing = [name for name in ENSEMBLES["autoattack"] if name not in names]
    is_rand_version = classifier.randomized and "autoattack_rand" in config.given
    if names == ["square"]:
        yield (
            "a search without gradients",
            "Square, which searches without gradients, was the only digital attack. Attacks with "
            "gradients often break far more; run autoattack on a form of the model that has them.",
        )
    elif missing and not is_rand_version:
        yield (
            "a partial ensemble",
            f"This is a partial ensemble: of AutoAttack's four attacks, {', '.join(missing)} did "
            "not run, so the robust accuracy may be too high. Run autoattack for a figure to "
            "rely on.",
        )


def _physical(
    config: AttackConfig, names: list[str], has_palette: bool
) -> Iterator[tuple[str, str]]:
    if names != ["rp2"]:  # Under a given mask, there is no position to search for.
        yield (
            "one placement of the stickers",
            "Each sticker attack tries one placement on an image, as its paper does. An attacker "
            "who searches positions and target classes can leave far fewer images robust, so this "
            "figure compares with the papers', but is no worst case.",
        )
    if has_palette and config.printability and any(name.startswith("rp2") for name in names):
        yield (
            "a printability penalty",
            "The printability score held the stickers back. They are made of the palette's inks "
            "without it, so leave printability at 0 for the stronger attack.",
        )
