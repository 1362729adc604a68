"""Robust accuracy of any classifier: AutoAttack, sticker attacks, and curves against budget."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from jaxtyping import PRNGKeyArray

from artifact_design.defenses.inference import InferenceDefense, as_defended
from artifact_design.evaluation.arguments import (
    AttackKeywords,
    DigitalKeywords,
    Images,
    Labels,
    StickerKeywords,
)
from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.plan import Plan, check_curve
from artifact_design.evaluation.result import AttackResult
from artifact_design.evaluation.shortfalls import shortfalls
from artifact_design.evaluation.worst_case import run_stages
from patch3d.core.errors import InputError
from patch3d.core.keywords import lists_settings
from patch3d.core.settings import refuse_ignored
from patch3d.data.photos import check_photos
from patch3d.victims.classifier import Classifier

_VERSIONS = {"standard": "autoattack", "rand": "autoattack_rand"}


@lists_settings(AttackConfig())
def evaluate(
    key: PRNGKeyArray,
    classifier: Classifier | InferenceDefense,
    images: Images,
    labels: Labels,
    attacks: str | Sequence[str] | None = None,
    *,
    mask: Any = None,
    palette: Any = None,
    config: AttackConfig = AttackConfig(),
    **settings: Unpack[AttackKeywords],
) -> AttackResult:
    """Finds each image's worst case over the named attacks.

    Args:
        key: The source of every random draw.
        classifier: The model, or a defence around one. A defence's surrogate is attacked, and
            its own predictions judge the attacks.
        images: Shaped (n, h, w, c), as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        attacks: Names of attacks and ensembles, as a list or with commas, as in "pgd,rp2_4".
            Left out, they are the config's, which by default are `autoattack`.
        mask: For `rp2`: booleans (h, w) that are true under the stickers.
        palette: For the `rp2` attacks: rows of RGB in [0, 1], the only colours of the stickers.
        config: Settings, which the keywords override. A keyword that the attacks would ignore is
            an error.

    Returns:
        The adversarial images, which images are `robust`, and any `warnings`.
    """
    keywords = {**_given(attacks=attacks), **settings}
    return _evaluate(key, classifier, images, labels, config, keywords, mask, palette)


@lists_settings(AttackConfig())
def autoattack(
    key: PRNGKeyArray,
    classifier: Classifier | InferenceDefense,
    images: Images,
    labels: Labels,
    epsilon: float | None = None,
    norm: str | None = None,
    version: str = "standard",
    *,
    config: AttackConfig = AttackConfig(),
    **settings: Unpack[DigitalKeywords],
) -> AttackResult:
    """Runs AutoAttack, the standard ensemble of digital attacks (Croce and Hein, 2020).

    Args:
        key: The source of every random draw.
        classifier: The model, or a defence around one.
        images: Shaped (n, h, w, c), as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        epsilon: The budget, on the [0, 1] pixel scale. Left out, it is the config's, which by
            default is 8/255 for `linf` and 0.5 for `l2`.
        norm: `linf` or `l2`. Left out, it is the config's, which by default is `linf`.
        version: `standard`, or `rand` for a randomised model.
        config: Settings, which the other arguments override. Its `attacks` are replaced.

    Returns:
        The adversarial images, which images are `robust`, and any `warnings`.
    """
    if version not in _VERSIONS:
        raise InputError(f"version is {version!r}; give standard or rand")
    named = _given(attacks=_VERSIONS[version], epsilon=epsilon, norm=norm and norm.lower())
    return _evaluate(key, classifier, images, labels, config, {**settings, **named})


@lists_settings(AttackConfig())
def sticker_attack(
    key: PRNGKeyArray,
    classifier: Classifier | InferenceDefense,
    images: Images,
    labels: Labels,
    count: int = 4,
    area: float | None = None,
    *,
    palette: Any = None,
    config: AttackConfig = AttackConfig(),
    **settings: Unpack[StickerKeywords],
) -> AttackResult:
    """Places square stickers on each image, and optimises their pixels: RP2^m (Wu et al., 2020).

    It tries one placement on an image, so its figure is no worst case.

    Args:
        key: The source of every random draw.
        classifier: The model, or a defence around one.
        images: Shaped (n, h, w, c), as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        count: The number of stickers, from 1 to 99.
        area: About the share of the image that they cover together. Left out, it is the
            config's, which by default is 0.05.
        palette: Rows of RGB in [0, 1], the only colours of the stickers.
        config: Settings, which the other arguments override. Its `attacks` are replaced.

    Returns:
        The images with their stickers, which images are `robust`, and the area really `covered`.
    """
    keywords = {**settings, **_given(attacks=f"rp2_{count}", area=area)}
    return _evaluate(key, classifier, images, labels, config, keywords, palette=palette)


@lists_settings(AttackConfig())
def robustness_curve(
    key: PRNGKeyArray,
    classifier: Classifier | InferenceDefense,
    images: Images,
    labels: Labels,
    budgets: Sequence[float] | np.ndarray,
    attacks: str | Sequence[str] | None = None,
    *,
    palette: Any = None,
    config: AttackConfig = AttackConfig(),
    **settings: Unpack[AttackKeywords],
) -> AttackResult:
    """Attacks at increasing budgets. An image that falls at one stays fallen at the larger ones.

    Args:
        key: The source of every random draw.
        classifier: The model, or a defence around one.
        images: Shaped (n, h, w, c), as floats in [0, 1] or as bytes.
        labels: Each image's class index.
        budgets: Increasing epsilons on the [0, 1] pixel scale or, for sticker attacks, areas.
        attacks: As for `evaluate`, but all of one threat.
        palette: For the `rp2` attacks: rows of RGB in [0, 1], the only colours of the stickers.
        config: Settings, which the keywords override.

    Returns:
        The result at the largest budget. Its `survived` has one entry for each budget, in order.
    """
    has_palette = palette is not None
    keywords = {**_given(attacks=attacks), **settings}
    config = _configured(config, keywords, has_palette, is_curve=True)
    check_curve(config, has_palette)
    model = as_defended(classifier)
    plan = Plan(config, key, model.surrogate, check_photos(images), palette=palette)
    result = run_stages(key, model, plan.images, labels, plan.curve_stages(budgets), plan.goal)
    return with_remarks(result, plan.at_budget(float(budgets[-1])))


def with_remarks(result: AttackResult, plan: Plan) -> AttackResult:
    """The result with what its plan adds: notes on the attacks, and their shortfalls."""
    caveats = shortfalls(plan.config, plan.classifier, plan.has_palette)
    return dataclasses.replace(result, notes=plan.notes(), caveats=(*result.caveats, *caveats))


def _evaluate(
    key: PRNGKeyArray,
    classifier: Any,
    images: Images,
    labels: Labels,
    config: AttackConfig,
    keywords: Mapping[str, Any],
    mask: Any = None,
    palette: Any = None,
) -> AttackResult:
    config = _configured(config, keywords, has_palette=palette is not None)
    model = as_defended(classifier)
    plan = Plan(config, key, model.surrogate, check_photos(images), mask, palette)
    independent = config.order == "independent"
    result = run_stages(
        key, model, plan.images, labels, plan.stages(), plan.goal, independent=independent
    )
    return with_remarks(result, plan)


def _configured(
    config: AttackConfig, keywords: Mapping[str, Any], has_palette: bool, is_curve: bool = False
) -> AttackConfig:
    """The config with a caller's keywords. One that would have no effect is an error."""

    def also_unused(updated: AttackConfig) -> dict[str, str]:
        reasons = updated.unused_inks(has_palette)
        if is_curve:
            reasons |= dict.fromkeys([updated.budget_name, "order"], "the budgets run in turn")
        return reasons

    config = config.with_keywords(keywords, also_unused)
    if has_palette:
        refuse_ignored(config.unused_inks(has_palette), ["palette"])
    return config


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
