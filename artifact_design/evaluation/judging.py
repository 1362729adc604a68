"""Judging a stage's attempt: only the model's own float32 prediction makes a success."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from artifact_design.attacks.stages import Attempt, Stage
from artifact_design.defenses.inference import InferenceDefense, Judgement
from artifact_design.threats.threat import Example
from patch3d.core.hooks import Arrays
from patch3d.goals.goal import Goal, verdicts


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    """A judged attempt, with a row for each image that was tried. Runs store these field names.

    Attributes:
        won: The attack met its goal.
        predictions: The model's answer to the attempt.
        adversarial: The successful images only, so it has a row for each that was `won`.
        covered, zero_gradient, bad_gradient: As in `Attempt`.
    """

    won: np.ndarray
    predictions: np.ndarray
    adversarial: np.ndarray
    covered: np.ndarray | None = None
    zero_gradient: np.ndarray | None = None
    bad_gradient: np.ndarray | None = None

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Outcome":
        """Reads a saved step. Any further arrays that it holds are left out."""
        names = {field.name for field in dataclasses.fields(Outcome)}
        return Outcome(**{name: arrays[name] for name in names & arrays.keys()})


class _Verdicts(NamedTuple):
    predictions: np.ndarray
    won: np.ndarray
    unconfirmed: np.ndarray  # The stage changed the image, and yet the goal is not met.


def meets(goals: Goal, outputs: Any) -> np.ndarray:
    """Each goal's verdict on its image's outputs, on the host."""
    return np.array(verdicts(goals, jnp.asarray(outputs)))


def run_and_judge(
    stage: Stage, model: InferenceDefense, examples: Example, pending: np.ndarray, clean: Judgement
) -> Outcome:
    """Runs a stage against the model's surrogate, and lets the model itself judge.

    Args:
        stage: What to run.
        model: The defended model.
        examples: A block of images.
        pending: Which of them to attack.
        clean: The model's judgement of the block before any attack.
    """

    def judged(attempt: Attempt) -> _Verdicts:
        is_changed = (attempt.adversarial != np.asarray(examples.image)).any((1, 2, 3)) & pending
        judgement = model.judge(attempt.adversarial) if is_changed.any() else clean
        won = meets(examples.goal, judgement.outputs)
        return _Verdicts(judgement.predictions, won, unconfirmed=is_changed & ~won)

    surrogate = model.surrogate
    attempt = stage.run(surrogate, examples, pending, clean.surrogate_outputs)
    adversarial = attempt.adversarial
    predictions, won, unconfirmed = judged(attempt)
    # A search may have stopped at a point that met the goal only by the rounding of its own pass,
    # or only on the surrogate. Such an image gets its whole budget, in the precision that judges.
    if stage.stops_early and unconfirmed.any() and not surrogate.randomized:
        with jax.default_matmul_precision("float32"):
            retry = stage.run(
                surrogate, examples, unconfirmed, clean.surrogate_outputs, stop_early=False
            )
            on_retry = judged(retry)
        adversarial = np.where(unconfirmed[:, None, None, None], retry.adversarial, adversarial)
        predictions = np.where(unconfirmed, on_retry.predictions, predictions)
        won = np.where(unconfirmed, on_retry.won, won)

    def of_pending(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[pending]

    return Outcome(
        won=won[pending],
        predictions=predictions[pending],
        adversarial=adversarial[pending & won],
        covered=of_pending(attempt.covered),
        zero_gradient=of_pending(attempt.zero_gradient),
        bad_gradient=of_pending(attempt.bad_gradient),
    )
