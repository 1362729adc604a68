"""Robust accuracy of any classifier: AutoAttack, sticker attacks, and curves against budget."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.shortfalls import shortfalls
from artifact_design.evaluation.stages import Stage
from artifact_design.evaluation.worst_case import AttackResult, run_stages
from patch3d.core.errors import InputError
from patch3d.core.settings import refuse_ignored
from patch3d.data.photos import check_photos
from patch3d.victims.classifier import Classifier

Images = Float[ArrayLike, "n h w c"]
Labels = Int[ArrayLike, " n"]


def evaluate(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Images,
    labels: Labels,
    attacks: str | Sequence[str] = "autoattack",
    *,
    mask: ArrayLike | None = None,
    palette: ArrayLike | None = None,
    **settings: Any,
) -> AttackResult:
    """Each image's worst case over the named attacks.

    Args:
        attacks: See `AttackConfig.attacks`.
        mask: For `rp2`: (height, width) booleans, true under the stickers.
        palette: For the `rp2` attacks: rows of RGB, the only colours that stickers may have.
        settings: `AttackConfig`'s, such as `epsilon`, `norm` and `area`. One that the named
            attacks would ignore is an error.
    """
    names = attacks if isinstance(attacks, str) else ",".join(attacks)
    has_palette = palette is not None
    config = AttackConfig().with_keywords(
        {"attacks": names, **settings}, lambda config: config.unused_inks(has_palette)
    )
    if has_palette:
        refuse_ignored(config.unused_inks(has_palette), ["palette"])
    checked = check_photos(images)
    stages = config.stages(key, classifier, checked, mask, palette)
    result = run_stages(key, classifier, checked, labels, stages, config.order == "independent")
    return with_recipe(result, config, classifier, has_palette)


def with_recipe(
    result: AttackResult, config: AttackConfig, classifier: Classifier, has_palette: bool
) -> AttackResult:
    """The result with what its settings add: notes on the recipe, and the recipe's shortfalls."""
    return dataclasses.replace(
        result,
        notes=config.notes(classifier.num_classes),
        caveats=(*result.caveats, *shortfalls(config, classifier, has_palette)),
    )


def autoattack(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Images,
    labels: Labels,
    epsilon: float | None = None,
    norm: str = "linf",
    version: str = "standard",
    **settings: Any,
) -> AttackResult:
    """AutoAttack (Croce and Hein, 2020): `standard`, or `rand` for randomised models.

    `epsilon` is on the [0, 1] pixel scale. Left out, it is 8/255 for `linf` and 0.5 for `l2`.
    """
    versions = {"standard": "autoattack", "rand": "autoattack_rand"}
    if version not in versions:
        raise InputError(f"version is {version!r}; give standard or rand")
    settings |= {"epsilon": epsilon, "norm": norm.lower()}
    return evaluate(key, classifier, images, labels, versions[version], **settings)


def sticker_attack(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Images,
    labels: Labels,
    count: int = 4,
    area: float = 0.05,
    **settings: Any,
) -> AttackResult:
    """RP2^m: `count` square stickers that together cover about `area` of each image."""
    return evaluate(key, classifier, images, labels, f"rp2_{count}", area=area, **settings)


def curve_stages(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Any,
    config: AttackConfig,
    budgets: Sequence[float],
    palette: Any = None,
) -> list[Stage]:
    """The attacks at each budget in turn, named by it: an image that falls stays fallen."""
    if len(config.threats(palette is not None)) > 1 or "rp2" in config.names:
        raise InputError(
            f"attacks is {','.join(config.attacks)!r}; a curve needs attacks of one threat, "
            "with epsilon or area as their budget"
        )
    if not len(budgets) or (np.diff(budgets) <= 0).any():
        raise InputError(f"budgets is {tuple(budgets)}; give them in increasing order")
    kind = config.budget_name
    return [
        dataclasses.replace(stage, name=repr(float(budget)))  # type: ignore[type-var]
        for budget in budgets
        for stage in config.updated({kind: budget}).stages(key, classifier, images, None, palette)
    ]


def robustness_curve(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Images,
    labels: Labels,
    budgets: Sequence[float],
    attacks: str = "autoattack",
    **settings: Any,
) -> AttackResult:
    """Attacks at increasing budgets: epsilons or, for sticker attacks, areas.

    Returns:
        The result at the largest budget. Its `survived` has one entry for each budget, in order.
    """

    def also_unused(config: AttackConfig) -> dict[str, str]:
        replaced = dict.fromkeys([config.budget_name, "order"], "the budgets run in turn")
        return replaced | config.unused_inks(has_palette=False)

    config = AttackConfig().with_keywords({"attacks": attacks, **settings}, also_unused)
    checked = check_photos(images)
    stages = curve_stages(key, classifier, checked, config, budgets)
    result = run_stages(key, classifier, checked, labels, stages)
    largest = config.updated({config.budget_name: budgets[-1]})
    return with_recipe(result, largest, classifier, has_palette=False)
