"""An evaluation's threats and goal in words, for headlines and reports."""

from artifact_design.evaluation.config import AttackConfig
from artifact_design.threats.kinds import INK_STICKERS, MASKED_STICKERS, NORM_BALL, STICKERS
from patch3d.goals import Misclassify


def threats_in_words(config: AttackConfig, has_palette: bool) -> dict[str, str]:
    """Each threat that the attacks cover, with the attacker's limits.

    A goal other than misclassification is named too, so that no figure can pass for the usual one.
    """
    if config.sticker_colors != "any":
        inked = "black and white stickers"
    else:
        inked = "stickers in the palette's inks" if has_palette else "stickers"
    area = f"on about {100 * config.area:g}% of the image"
    limits = {
        NORM_BALL: config.ball.in_words,
        STICKERS: f"stickers {area}",
        INK_STICKERS: f"{inked} {area}",
        MASKED_STICKERS: f"{inked} under the given mask",
    }
    return {threat: limits[threat] + _aim(config) for threat in config.by_threat(has_palette)}


def _aim(config: AttackConfig) -> str:
    if config.goal_type is Misclassify:
        return ""
    if config.goal_type.uses_target:
        return f" (goal: {config.goal_name} {config.target})"
    return f" (goal: {config.goal_name})"


def meaning_of_robust(config: AttackConfig) -> str:
    """Whole sentences that define a robust image under the goal."""
    goal_type = config.goal_type
    meaning = (
        "An image is robust if it is classified correctly, and no attack succeeds on it. "
        f"An attack succeeds if {goal_type.success}."
    )
    if goal_type is not Misclassify:
        meaning += " No other outcome counts as a success, not even a wrong prediction."
    if goal_type.uses_target:
        meaning += (
            " Images whose label is the target are not attacked, and are robust if they are "
            "classified correctly."
        )
    return meaning
