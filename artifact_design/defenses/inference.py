"""Defences at inference: they change how a trained model is used, not how it is trained."""

import dataclasses
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np

from patch3d.core.errors import InputError
from patch3d.victims.classifier import Classifier
from patch3d.victims.victim import precise_outputs, predict


class Judgement(NamedTuple):
    """What a defended model makes of a batch of images.

    Attributes:
        predictions: Its answers.
        outputs: What a goal's verdict is taken from.
        surrogate_outputs: The outputs of the model that attacks query.
    """

    predictions: np.ndarray
    outputs: np.ndarray
    surrogate_outputs: np.ndarray


@runtime_checkable
class InferenceDefense(Protocol):
    """A predictor built around a classifier. Subclass it, and write `surrogate` and `predict`.

    An evaluation attacks the surrogate, and lets `predict` say whether the attack succeeded. Its
    figure is only as good as the surrogate: give the closest differentiable imitation there is.
    """

    @property
    def surrogate(self) -> Classifier:
        """The model whose outputs and gradients steer the attacks."""

    def predict(self, images: Any) -> Any:
        """The class of each image (n, h, w, c) in [0, 1], or -1 for no answer, which is wrong.

        It is called on the host with a NumPy array, so it need not be traceable.
        """

    def judge(self, images: np.ndarray) -> Judgement:
        """Runs the defence. A goal sees a logit of 1 for the predicted class, and 0 elsewhere."""
        predictions = np.asarray(self.predict(images))
        classes = self.surrogate.num_classes
        is_one_each = predictions.shape == (len(images),) and predictions.dtype.kind in "iu"
        if not is_one_each or predictions.min() < -1 or predictions.max() >= classes:
            raise InputError(
                f"the defence's predict returned {predictions.dtype} of shape {predictions.shape}; "
                f"return one class from 0 to {classes - 1}, or -1, for each of {len(images)} images"
            )
        outputs = np.eye(classes, dtype=np.float32)[predictions]
        outputs[predictions < 0] = np.nan
        surrogate_outputs = precise_outputs(self.surrogate, images)
        return Judgement(predictions.astype(np.int32), outputs, surrogate_outputs)


@dataclasses.dataclass(frozen=True, eq=False)
class Undefended(InferenceDefense):
    """A classifier used as it is. It is its own surrogate, and goals see its real logits."""

    classifier: Classifier

    @property
    def surrogate(self) -> Classifier:
        return self.classifier

    def predict(self, images: Any) -> np.ndarray:
        return predict(self.classifier, images)

    def judge(self, images: np.ndarray) -> Judgement:
        outputs = precise_outputs(self.classifier, images)
        predictions = np.array(self.classifier.decide(jnp.asarray(outputs)))
        return Judgement(predictions, outputs, surrogate_outputs=outputs)


def as_defended(model: Any) -> InferenceDefense:
    """A defence as it is, and a bare classifier as `Undefended`."""
    if isinstance(model, Classifier):
        return Undefended(model)
    if not isinstance(model, InferenceDefense):
        raise InputError(
            f"got a {type(model).__name__} as the classifier; give a Classifier, as from "
            "Classifier.from_function, or an instance of a subclass of InferenceDefense"
        )
    return model
