"""What stands beside a headline figure so that it cannot flatter, and the release gate."""

from collections.abc import Iterable, Mapping, Sequence

from artifact_design.evaluation.caveats import Caveat


def flagged(figure: str, caveats: Iterable[Caveat], threat: str | None = None) -> str:
    """The figure, then the names of the caveats: all, or those that concern the given threat."""
    names = [caveat.name for caveat in caveats if threat is None or caveat.threat in (None, threat)]
    return f"{figure}; UNRELIABLE: {', '.join(dict.fromkeys(names))}" if names else figure


def warnings_of(caveats_by_model: Mapping[str, Sequence[Caveat]]) -> list[str]:
    """The caveats as sentences. Those that hold for every model are given once."""
    warnings = []
    for model, caveats in caveats_by_model.items():
        for caveat in caveats:
            is_shared = all(caveat in others for others in caveats_by_model.values())
            warnings.append(
                caveat.explanation if is_shared else f"For {model}: {caveat.explanation}"
            )
    return list(dict.fromkeys(warnings))


def setbacks(design: str, gains: Mapping[str, float], threats: Mapping[str, str]) -> list[Caveat]:
    """A caveat for each threat under which a design is less robust than the original.

    Args:
        design: Its name, as the subject of a sentence.
        gains: By threat, its robust accuracy minus the original's.
        threats: Each threat's limits in words.
    """
    return [
        Caveat(
            "worse than the original",
            f"{design} made things worse: at {threats[threat]}, its robust accuracy is "
            f"{-100 * gain:.1f} points below the original's. Train for longer, or against that "
            "threat.",
            threat,
        )
        for threat, gain in gains.items()
        if gain < 0
    ]


def gate_failure(least: float | None, accuracy: float, caveats: Sequence[Caveat]) -> str | None:
    """Why a robust accuracy does not pass `--min_robust_accuracy`, which is `least`; or None."""
    if least is None:
        return None
    if accuracy < least:
        return f"robust accuracy is {accuracy:.2%}, below the required {least:.2%}"
    if caveats:
        names = ", ".join(dict.fromkeys(caveat.name for caveat in caveats))
        return (
            f"the evaluation is unreliable ({names}), so it cannot show the required "
            "robust accuracy"
        )
    return None
