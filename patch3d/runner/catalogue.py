"""Finding, among the experiments that a program offers, the one that a command means."""

from collections.abc import Sequence

from patch3d.core.errors import InputError
from patch3d.runner.arguments import FlagTexts
from patch3d.runner.experiment import Experiment

Experiments = Sequence[type[Experiment]]


def named(experiments: Experiments, name: str | None) -> type[Experiment]:
    """The experiment that `--experiment` or a run's record names."""
    by_name = {kind.name: kind for kind in experiments}
    if not name:
        raise InputError(f"give --flagfile, --preset or --experiment ({', '.join(by_name)})")
    if name not in by_name:
        raise InputError(
            f"this command has no experiment {name!r}, only {', '.join(by_name)}; "
            "train.py and `python -m artifact_design` have them all"
        )
    return by_name[name]


def implied(experiments: Experiments, texts: FlagTexts) -> type[Experiment] | None:
    """The experiment that the flags of an `eval` imply, if any: see `Experiment.implied_by`.

    Of several, it is the one that lacks the fewest of the flags. Their order never matters.
    """
    lacking = {
        kind: len(texts.keys() - kind.defaults.accepted().keys())
        for kind in experiments
        if texts.keys() & set(kind.implied_by)
    }
    fewest = min(lacking.values(), default=0)
    best = [kind for kind, count in lacking.items() if count == fewest]
    if len(best) > 1:
        names = " or ".join(sorted(kind.name for kind in best))
        raise InputError(f"these flags could be meant for {names}; choose one with --experiment")
    return best[0] if best else None
