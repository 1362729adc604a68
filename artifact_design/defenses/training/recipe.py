"""What a training recipe is: a loss, a way to minimise it, and the attacker that it expects."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from artifact_design.defenses.training import schedules
from artifact_design.threats.threat import Example, Threat
from patch3d.core.settings import Settings
from patch3d.goals.misclassify import Misclassify
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.classifier import Classifier

Images = Float[Array, "n h w c"]

Statistics = Any
"""The running means and variances of a network's batch norms, by layer."""


class Batch(NamedTuple):
    """What one training step learns from.

    Attributes:
        key: The source of the step's random draws, such as an attack's start.
        images: Floats in [0, 1].
        labels: Class indices.
        progress: The share of training that is done once this step is, from above 0 to 1.
    """

    key: PRNGKeyArray
    images: Float[Array, "n h w c"]
    labels: Int[Array, " n"]
    progress: Float[Array, ""]

    @property
    def examples(self) -> Example:
        """The images as an attack takes them."""
        return untargeted(jax.random.split(self.key, len(self.labels)), self.images, self.labels)


def untargeted(keys: Array, images: Any, labels: Any) -> Example:
    """Examples with the goal that every recipe defends against: any wrong prediction."""
    return Example(key=keys, image=images, goal=Misclassify(labels))


class Retention(NamedTuple):
    """How much of its old value a running average keeps in one step, from 0 to 1."""

    params: Array
    batch_stats: Array


@dataclasses.dataclass(frozen=True)
class TrainingRecipe(Settings, abc.ABC):
    """A defence that changes how a model is trained, and nothing about how it predicts.

    Its fields are its settings. Its attacks see the model in inference mode, and the images that
    they produce are constants of the loss.

    Attributes:
        peak_rate: The highest learning rate of its schedule, unless the user gives one.
    """

    training_only = True
    peak_rate: ClassVar[float] = 0.1

    @abc.abstractmethod
    def threats(self, shape: tuple[int, ...]) -> tuple[Threat, ...]:
        """What it trains against, on images of this height and width."""

    @abc.abstractmethod
    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        """The batch's training loss, and the batch norms' statistics after seeing the batch."""

    @abc.abstractmethod
    def validation_attack(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The images on which a model is validated, after an attack of `steps` steps."""

    @abc.abstractmethod
    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The gradient of each example's adversarial loss with respect to its clean image.

        The colour search follows it. The attack takes `steps` steps, and is then held fixed.
        """

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        """The optimiser. Unless overridden, it is SGD with Nesterov momentum, on one cycle.

        Args:
            steps: The length of training.
            peak: The highest learning rate.
            decay: The weight decay.
        """
        return schedules.sgd(schedules.one_cycle(peak, steps), decay, nesterov=True)

    def with_training_layers(self, variables: Variables) -> Variables:
        """A new model's variables, with those of any layers that only training uses."""
        return variables

    def retention(self, step: Array, steps: int) -> Retention | None:
        """How the weights are averaged at `step` of `steps`, or None if they never are."""
        return None

    def unused_options(self) -> dict[str, str]:
        """The settings of training and of the colour search that this recipe ignores, and why."""
        return {}
