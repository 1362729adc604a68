"""The verdicts so far on a block of images, and joining the blocks into one result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from artifact_design.attacks.stages import Stage
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.judging import Outcome
from artifact_design.evaluation.reliability import Evidence
from artifact_design.evaluation.result import AttackResult


class Tally:
    """One block's verdicts. The attributes are as in `AttackResult`, with a row for each image.

    Args:
        predictions: The model's answers before any attack.
        benign: Which of those are correct.
        exempt: Which images are not to be attacked.
        meets_goal: On which of them the goal is met with no attack at all.
        independent: Every attack gets every image, even if an earlier one has broken it.
    """

    def __init__(
        self,
        predictions: np.ndarray,
        benign: np.ndarray,
        exempt: np.ndarray,
        meets_goal: np.ndarray,
        independent: bool,
    ) -> None:
        self.clean_predictions = predictions
        self.benign = benign
        self.exempt = exempt
        self._independent = independent
        self._unattacked_robust = benign & (exempt | ~meets_goal)
        self.predictions = predictions.astype(np.int32)
        self.robust = self._unattacked_robust.copy()
        self.broken_by = np.full(len(benign), "", object)
        self.by_threat: dict[str, np.ndarray] = {}
        self.survived: dict[str, np.ndarray] = {}
        self.covered: dict[str, list[float]] = {}
        self.evidence: dict[str, Evidence] = {}

    def admit(self, stage: Stage) -> np.ndarray:
        """Begins a stage, and returns a mask of the images that it is to try."""
        if stage.threat not in self.by_threat:
            self.by_threat[stage.threat] = self._unattacked_robust.copy()
            self.evidence[stage.threat] = Evidence.none(len(self.benign))
        if stage.name not in self.survived:
            left = self._unattacked_robust if self._independent else self.by_threat[stage.threat]
            self.survived[stage.name] = left.copy()
        return self.survived[stage.name] & ~self.exempt

    def record(self, stage: Stage, tried: np.ndarray, outcome: Outcome, worst: np.ndarray) -> None:
        """Takes a stage's outcome on the `tried` images. Its first successes go into `worst`."""
        broken = np.zeros_like(tried)
        broken[tried] = outcome.won
        broken_first_in_threat = broken & self.by_threat[stage.threat]
        broken_first = broken & self.robust

        self.evidence[stage.threat].add(stage, tried, outcome, broken_first_in_threat)
        if outcome.covered is not None:
            self.covered.setdefault(stage.name, []).extend(outcome.covered)
        self.broken_by[broken_first] = stage.name
        self.predictions[broken_first] = outcome.predictions[broken_first[tried]]
        worst[broken_first] = outcome.adversarial[broken_first[broken]]
        self.survived[stage.name] &= ~broken
        self.by_threat[stage.threat] &= ~broken
        self.robust &= ~broken


def joined(tallies: Sequence[Tally], adversarial: Any, caveats: Sequence[Caveat]) -> AttackResult:
    """The result of all the blocks. The caveats from their evidence follow the given ones."""
    threats = list(tallies[0].by_threat)
    attacks = list(tallies[0].survived)
    covered: dict[str, list[float]] = {}
    for tally in tallies:
        for attack, shares in tally.covered.items():
            covered.setdefault(attack, []).extend(shares)
    from_evidence = [
        caveat
        for threat in threats
        for caveat in Evidence.joined([tally.evidence[threat] for tally in tallies]).caveats(threat)
    ]
    return AttackResult(
        adversarial=adversarial,
        predictions=np.concatenate([tally.predictions for tally in tallies]),
        benign=np.concatenate([tally.benign for tally in tallies]),
        robust=np.concatenate([tally.robust for tally in tallies]),
        exempt=np.concatenate([tally.exempt for tally in tallies]),
        by_threat={
            threat: np.concatenate([tally.by_threat[threat] for tally in tallies])
            for threat in threats
        },
        survived={
            attack: np.concatenate([tally.survived[attack] for tally in tallies])
            for attack in attacks
        },
        broken_by=np.concatenate([tally.broken_by for tally in tallies]),
        covered={attack: float(np.mean(shares)) for attack, shares in covered.items()},
        caveats=(*caveats, *from_evidence),
    )
