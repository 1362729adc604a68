"""What a defence is, and the training on adversarial images that several share."""

import abc
import dataclasses
from typing import Any

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from artifact_design.attacks.base import Example
from patch3d.core.classifier import Classifier
from patch3d.core.settings import Settings
from patch3d.models.folded import Variables
from patch3d.models.network import ModelSpec, Network
from patch3d.models.trainable import Trainable


@dataclasses.dataclass(frozen=True)
class Defense(Settings, abc.ABC):
    """Cross-entropy on attacked images. The attack sees the model in inference mode."""

    @abc.abstractmethod
    def attack(self, classifier: Classifier, examples: Example, progress: Array) -> Array:
        """The images to train on, `progress` of the way through training."""

    def loss(
        self,
        key: PRNGKeyArray,
        spec: ModelSpec,
        variables: Variables,
        images: Array,
        labels: Array,
        progress: Array,
    ) -> tuple[Array, Any]:
        """The batch's loss, and the new batch statistics."""
        victim = Network.from_variables(spec, jax.lax.stop_gradient(variables))
        examples = Example(jax.random.split(key, len(images)), images, labels)
        attacked = self.attack(victim, examples, progress)
        logits, updated = Trainable(spec).apply(variables, attacked, True, mutable="batch_stats")
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean(), updated["batch_stats"]
