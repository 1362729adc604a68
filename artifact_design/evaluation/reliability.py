"""Signs that attacks fail on a model for reasons other than its robustness."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.stages import Attempt, Stage
from patch3d.victims.classifier import Classifier

_MASKING = 0.002  # AutoAttack's limit on the share of images that only Square breaks.
_SUM_ERROR = 0.25  # Softmax outputs in 8 bits can sum to so much more or less than 1.
_FEWEST_SCORES = 16  # Fewer logits than this may all lie in [0, 1] by chance.
_logits = jax.jit(lambda model, images: model.outputs(images))


def model_caveats(
    classifier: Classifier, images: Float[np.ndarray, "n h w c"], logits: np.ndarray
) -> list[Caveat]:
    """Probes the model with a few images. `logits` are any that it has returned."""

    def run(batch: np.ndarray, function: Callable[..., Array] = _logits) -> np.ndarray:
        with jax.default_matmul_precision("float32"):
            return np.asarray(function(classifier, batch), float)

    def again(batch: np.ndarray) -> np.ndarray:
        """Tracing anew exposes random numbers that the model draws in Python."""
        one, other = (
            jax.make_jaxpr(lambda m, x: m.outputs(x))(classifier, batch) for _ in range(2)
        )
        same = str(one) == str(other) and all(map(jnp.array_equal, one.consts, other.consts))
        return run(batch) if same else run(batch, jax.jit(lambda m, x: m.outputs(x)))

    def differ(a: np.ndarray, b: np.ndarray) -> bool:
        gaps, lengths = (np.linalg.norm(x, axis=1) for x in (a - b, a))
        return bool((gaps > 1e-4 * lengths).any())

    batch, caveats = np.concatenate([images, images]), []
    if _are_probabilities(np.asarray(logits, float)):
        explanation = (
            "The model returns probabilities, as from a softmax or a sigmoid, which weaken "
            "attacks; return logits instead."
        )
        caveats.append(Caveat("probabilities in place of logits", explanation))
    if classifier.deterministic:
        return caveats
    if classifier.randomized or differ(first := run(batch), again(batch)):
        explanation = (
            "The model is randomised, so each verdict holds for one draw only. Evaluate it in "
            "inference mode, or declare it as randomized and use AutoAttack's rand version."
        )
        caveats.append(Caveat("a randomised model", explanation))
    elif differ(first[: len(images)], run(np.concatenate([images, images / 2]))[: len(images)]):
        explanation = (
            "The model's output for an image depends on the rest of its batch, as with batch "
            "norm in training mode; evaluate it in inference mode."
        )
        caveats.append(Caveat("a model in training mode", explanation))
    return caveats


def _are_probabilities(outputs: Float[np.ndarray, "n classes"]) -> bool:
    """Whether the outputs look like probabilities, in any precision down to 8 bits."""
    outputs = outputs[np.isfinite(outputs).all(1)]
    if not outputs.size or outputs.min() < 0 or outputs.max() > 1:
        return False
    return outputs.size >= _FEWEST_SCORES or np.abs(outputs.sum(1) - 1).max() <= _SUM_ERROR


def nan_caveats(predictions: Int[np.ndarray, " n"]) -> list[Caveat]:
    if not (is_nan := predictions < 0).any():
        return []
    explanation = f"The model returned NaN on {_share(is_nan)}; none of them counts as robust."
    return [Caveat("NaN outputs", explanation)]


def _share(images: Bool[np.ndarray, " n"]) -> str:
    return f"{images.sum()} of {images.size} images"


class Evidence:
    """What one threat's attacks saw on each of `count` images."""

    def __init__(self, count: int) -> None:
        self.tried, self.sloped, self.bad, self.masked = np.zeros((4, count), bool)

    def add(
        self,
        stage: Stage,
        images: Int[np.ndarray, " m"],
        attempt: Attempt,
        fresh: Bool[np.ndarray, " m"],
    ) -> None:
        """Records an attempt on `images`, of which no earlier stage broke the `fresh`."""
        if not stage.uses_gradient:
            self.masked[images] |= attempt["won"] & fresh & self.tried[images]
        elif "zero_gradient" in attempt:
            self.tried[images] = True
            self.sloped[images] |= ~attempt["zero_gradient"]
            self.bad[images] |= attempt["bad_gradient"]

    def caveats(self, threat: str) -> list[Caveat]:
        hint = "the model may be hiding its gradients, and be less robust than it looks"
        findings = {
            "gradients that are not finite": (self.bad, "The gradient was not finite on {}"),
            "zero gradients": (self.tried & ~self.sloped, "Every attack met a zero gradient on {}"),
            "masked gradients": (
                self.masked & (self.masked.mean() > _MASKING),
                "Square broke {} that the gradient attacks did not (gradient masking)",
            ),
        }
        return [
            Caveat(name, f"{finding.format(_share(images))}: {hint}.", threat)
            for name, (images, finding) in findings.items()
            if images.any()
        ]
