"""What a defence is: a training loss, a recipe for minimising it, and an attacker."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from artifact_design.attacks.losses import cross_entropy
from artifact_design.defenses.training import schedules
from artifact_design.threats.threat import Example
from patch3d.core.settings import Settings
from patch3d.goals.misclassify import Misclassify
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.trainable import Trainable
from patch3d.victims.classifier import Classifier


class Batch(NamedTuple):
    """One step's images, `progress` of the way through training."""

    key: PRNGKeyArray
    images: Float[Array, "n h w 3"]
    labels: Int[Array, " n"]
    progress: Float[Array, ""]

    @property
    def examples(self) -> Example:
        return Example(
            jax.random.split(self.key, len(self.labels)), self.images, Misclassify(self.labels)
        )


@dataclasses.dataclass(frozen=True)
class Defense(Settings, abc.ABC):
    """Attacks see the model in inference mode, and their images are constants of the loss."""

    training_only = True
    peak_rate: ClassVar[float] = 0.1

    def unused_options(self) -> dict[str, str]:
        """The settings of training and of the colour search that this defence ignores, and why."""
        return {}

    @abc.abstractmethod
    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Any]:
        """The batch's loss, and the new batch statistics."""

    @abc.abstractmethod
    def attacked(self, classifier: Classifier, examples: Example, steps: int) -> Array:
        """Images on which to judge a model: the validation attack's, after `steps` steps."""

    @abc.abstractmethod
    def slopes(
        self, classifier: Classifier, examples: Example, steps: int
    ) -> Float[Array, "n h w 3"]:
        """Each image's adversarial loss's gradient in that image, for Algorithm 1."""

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        """The design paper's: SGD with Nesterov momentum, on one cycle."""
        return schedules.sgd(schedules.one_cycle(peak, steps), decay, nesterov=True)

    def extended(self, variables: Variables) -> Variables:
        """Fresh variables, with any that only training needs."""
        return variables

    def averaging(self, step: Array, steps: int) -> tuple[Array, Array] | None:
        """How much of their running averages the weights and the batch statistics keep."""
        return None


def victim(spec: ModelSpec, variables: Variables) -> Classifier:
    return Network.from_variables(spec, jax.lax.stop_gradient(variables))


def slopes_at(classifier: Classifier, points: Array, examples: Example) -> Array:
    """The cross-entropy's gradient at each point."""
    return jax.grad(lambda x: jax.vmap(cross_entropy)(classifier.outputs(x), examples).sum())(
        points
    )


def passes(spec: ModelSpec, variables: Variables, *batches: Array) -> tuple[list[Array], Any]:
    """The logits of one training-mode pass on each batch, and the statistics after the last."""
    outputs = []
    for images in batches:
        logits, updated = Trainable(spec).apply(variables, images, True, mutable="batch_stats")
        variables = {**variables, **updated}
        outputs.append(logits)
    return outputs, variables["batch_stats"]


def cross_entropy_on(
    spec: ModelSpec, variables: Variables, images: Array, labels: Array
) -> tuple[Array, Any]:
    (logits,), statistics = passes(spec, variables, images)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics
