"""Signs that attacks fail on a model for reasons other than its robustness."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from artifact_design.attacks.stages import Attempt, Stage
from patch3d.core.classifier import Classifier

_MASKING = 0.002  # AutoAttack's limit on the share of images that only Square breaks.
_logits = jax.jit(lambda model, images: model.logits(images))


def model_warnings(
    classifier: Classifier, images: Float[np.ndarray, "n h w 3"], logits: np.ndarray
) -> list[str]:
    """Probes the model with a few images. `logits` are any that it has returned."""

    def run(batch: np.ndarray, function: Callable[..., Array] = _logits) -> np.ndarray:
        with jax.default_matmul_precision("float32"):
            return np.asarray(function(classifier, batch))

    def again(batch: np.ndarray) -> np.ndarray:
        """Tracing anew exposes random numbers that the model draws in Python."""
        one, other = (jax.make_jaxpr(lambda m, x: m.logits(x))(classifier, batch) for _ in range(2))
        same = str(one) == str(other) and all(map(jnp.array_equal, one.consts, other.consts))
        return run(batch) if same else run(batch, jax.jit(lambda m, x: m.logits(x)))

    def differ(a: np.ndarray, b: np.ndarray) -> bool:
        gaps, lengths = (np.linalg.norm(x.astype(float), axis=1) for x in (a - b, a))
        return bool((gaps > 1e-4 * lengths).any())

    batch, warnings = np.concatenate([images, images]), []
    if logits.min() >= 0 and np.allclose(logits.sum(1, dtype=float), 1, rtol=0, atol=1e-5):
        warnings.append(
            "The model returns softmax probabilities, which weaken attacks; return logits instead."
        )
    if classifier.deterministic:
        return warnings
    if classifier.randomized or differ(first := run(batch), again(batch)):
        warnings.append(
            "The model is randomised, so each verdict holds for one draw only. Evaluate it in "
            "inference mode, or declare it as randomized and use AutoAttack's rand version."
        )
    elif differ(first[: len(images)], run(np.concatenate([images, images / 2]))[: len(images)]):
        warnings.append(
            "The model's output for an image depends on the rest of its batch, as with batch "
            "norm in training mode; evaluate it in inference mode."
        )
    return warnings


class Evidence:
    """What the attacks saw on each of `count` images."""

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

    def warnings(self, predictions: Int[np.ndarray, " n"]) -> list[str]:
        hint = "the model may be hiding its gradients, and be less robust than it looks"
        masked = self.masked & (self.masked.mean() > _MASKING)
        findings = [
            (predictions < 0, "The model returned NaN on {}; none of them counts as robust."),
            (self.bad, f"The gradient was not finite on {{}}: {hint}."),
            (self.tried & ~self.sloped, f"Every attack met a zero gradient on {{}}: {hint}."),
            (
                masked,
                f"Square broke {{}} that the gradient attacks did not (gradient masking): {hint}.",
            ),
        ]
        return [
            text.format(f"{hit.sum()} of {hit.size} images") for hit, text in findings if hit.any()
        ]
