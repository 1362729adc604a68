"""Signs that attacks fail on a model for reasons other than its robustness."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from artifact_design.attacks.stages import Stage
from artifact_design.evaluation.caveats import Caveat
from artifact_design.evaluation.judging import Outcome
from patch3d.victims.classifier import Classifier

_MASKING = 0.002  # AutoAttack's limit on the share of images that only Square breaks.
_SUM_ERROR = 0.25  # Softmax outputs in 8 bits can sum to so much more or less than 1.
_FEWEST_SCORES = 16  # Fewer logits than this may all lie in [0, 1] by chance.
_SAME_OUTPUTS = 1e-4  # Outputs differ if their distance is over this share of their length.


def _new_forward() -> Callable[[Classifier, Any], Array]:
    """A function that JAX has not seen, and so will trace anew."""
    return lambda model, images: model.outputs(images)


_compiled_forward = jax.jit(_new_forward())


def model_caveats(
    classifier: Classifier, images: Float[np.ndarray, "n h w c"], logits: np.ndarray
) -> list[Caveat]:
    """Probes the model with a few images. `logits` are any that it has returned."""
    caveats = []
    if _are_probabilities(np.asarray(logits, float)):
        explanation = (
            "The model returns probabilities, as from a softmax or a sigmoid, which weaken "
            "attacks; return logits instead."
        )
        caveats.append(Caveat("probabilities in place of logits", explanation))
    if classifier.deterministic:
        return caveats
    batch = np.concatenate([images, images])
    outputs = None if classifier.randomized else _outputs(classifier, batch)
    if outputs is None or _differ(outputs, _outputs_again(classifier, batch)):
        explanation = (
            "The model is randomised, so each verdict holds for one draw only. Evaluate it in "
            "inference mode, or declare it as randomized and use AutoAttack's rand version."
        )
        caveats.append(Caveat("a randomised model", explanation))
    elif _depends_on_batch(classifier, images, outputs[: len(images)]):
        explanation = (
            "The model's output for an image depends on the rest of its batch, as with batch "
            "norm in training mode; evaluate it in inference mode."
        )
        caveats.append(Caveat("a model in training mode", explanation))
    return caveats


def _outputs(
    classifier: Classifier, batch: np.ndarray, forward: Callable[..., Array] = _compiled_forward
) -> np.ndarray:
    with jax.default_matmul_precision("float32"):
        return np.asarray(forward(classifier, batch), float)


def _outputs_again(classifier: Classifier, batch: np.ndarray) -> np.ndarray:
    """A second pass. Tracing anew exposes random numbers that the model draws in Python."""
    first = jax.make_jaxpr(_new_forward())(classifier, batch)
    second = jax.make_jaxpr(_new_forward())(classifier, batch)
    if str(first) == str(second) and all(map(jnp.array_equal, first.consts, second.consts)):
        return _outputs(classifier, batch)
    return _outputs(classifier, batch, jax.jit(_new_forward()))


def _depends_on_batch(classifier: Classifier, images: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether the images' `outputs` change when darker images join their batch."""
    among_darker = _outputs(classifier, np.concatenate([images, images / 2]))
    return _differ(outputs, among_darker[: len(images)])


def _differ(outputs: np.ndarray, others: np.ndarray) -> bool:
    distances = np.linalg.norm(outputs - others, axis=1)
    return bool((distances > _SAME_OUTPUTS * np.linalg.norm(outputs, axis=1)).any())


def _are_probabilities(outputs: Float[np.ndarray, "n classes"]) -> bool:
    """Whether the outputs look like probabilities, in any precision down to 8 bits."""
    outputs = outputs[np.isfinite(outputs).all(1)]
    if not outputs.size or outputs.min() < 0 or outputs.max() > 1:
        return False
    sum_to_one = bool(np.abs(outputs.sum(1) - 1).max() <= _SUM_ERROR)
    return outputs.size >= _FEWEST_SCORES or sum_to_one


def nan_caveats(predictions: Int[np.ndarray, " n"]) -> list[Caveat]:
    """The caveat for images that got no prediction, if there are any."""
    is_nan = predictions < 0
    if not is_nan.any():
        return []
    explanation = f"The model returned NaN on {_share(is_nan)}; none of them counts as robust."
    return [Caveat("NaN outputs", explanation)]


def _share(images: Bool[np.ndarray, " n"]) -> str:
    return f"{images.sum()} of {images.size} images"


@dataclasses.dataclass(eq=False)
class Evidence:
    """What one threat's attacks saw. Each attribute has one boolean for every image.

    Attributes:
        searched: An attack searched with gradients.
        had_slope: Some attack's first gradient was not zero.
        had_bad_gradient: Some gradient was not finite.
        fell_without_gradients: It withstood those attacks, and fell to one that uses none.
    """

    searched: np.ndarray
    had_slope: np.ndarray
    had_bad_gradient: np.ndarray
    fell_without_gradients: np.ndarray

    @staticmethod
    def none(count: int) -> "Evidence":
        """The evidence on `count` images before any attack."""
        names = [field.name for field in dataclasses.fields(Evidence)]
        return Evidence(**{name: np.zeros(count, bool) for name in names})

    @staticmethod
    def joined(parts: Sequence["Evidence"]) -> "Evidence":
        """The evidence on all the parts' images, in order."""
        names = [field.name for field in dataclasses.fields(Evidence)]
        return Evidence(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        )

    def add(
        self,
        stage: Stage,
        tried: Bool[np.ndarray, " n"],
        outcome: Outcome,
        newly_broken: Bool[np.ndarray, " n"],
    ) -> None:
        """Records a stage's outcome. No earlier stage of the threat broke the `newly_broken`."""
        if not stage.uses_gradient:
            self.fell_without_gradients |= newly_broken & self.searched
        elif outcome.zero_gradient is not None and outcome.bad_gradient is not None:
            self.searched |= tried
            self.had_slope[tried] |= ~outcome.zero_gradient
            self.had_bad_gradient[tried] |= outcome.bad_gradient

    def caveats(self, threat: str) -> list[Caveat]:
        """A caveat for each sign that the gradients misled the attacks."""
        hint = "the model may be hiding its gradients, and be less robust than it looks"
        is_masking = self.fell_without_gradients.mean() > _MASKING
        findings = {
            "gradients that are not finite": (
                self.had_bad_gradient,
                "The gradient was not finite on {}",
            ),
            "zero gradients": (
                self.searched & ~self.had_slope,
                "Every attack met a zero gradient on {}",
            ),
            "masked gradients": (
                self.fell_without_gradients & is_masking,
                "Square broke {} that the gradient attacks did not (gradient masking)",
            ),
        }
        return [
            Caveat(name, f"{finding.format(_share(images))}: {hint}.", threat)
            for name, (images, finding) in findings.items()
            if images.any()
        ]
