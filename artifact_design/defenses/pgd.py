"""Adversarial training on PGD's examples (Madry et al., 2018)."""

import dataclasses
from typing import Any

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from artifact_design.attacks.base import Example, iterate
from artifact_design.attacks.norms import Linf
from artifact_design.attacks.pgd import PGD
from patch3d.core.settings import Settings, setting
from patch3d.models.folded import Variables
from patch3d.models.network import ModelSpec, Network
from patch3d.models.trainable import Trainable


@dataclasses.dataclass(frozen=True)
class PGDDefense(Settings):
    """Cross-entropy at the end of an attack whose steps add up to 2.5 epsilon, as Madry's do.

    The attack sees the running batch statistics, as the evaluation's will.
    """

    epsilon: float = setting(8 / 255, "The attacker's Linf budget, on the [0, 1] scale.", 0, 1)
    attack_steps: int = setting(10, "PGD steps on each training batch.", 1, 1000)

    def loss(
        self,
        key: PRNGKeyArray,
        spec: ModelSpec,
        variables: Variables,
        images: Array,
        labels: Array,
        progress: Array,
    ) -> tuple[Array, Any]:
        """The batch's loss and the new batch statistics, `progress` of the way through training."""
        # Attacked in full from the first step, a network can settle on guessing by shape alone.
        epsilon = self.epsilon * jax.numpy.minimum(progress / 0.2, 1)
        attack = PGD(Linf(epsilon), self.attack_steps, 2.5 * epsilon / self.attack_steps)
        victim = Network.from_variables(spec, jax.lax.stop_gradient(variables))
        examples = Example(jax.random.split(key, len(images)), images, labels)
        adversarial = iterate(attack, victim, examples, self.attack_steps).point
        logits, updated = Trainable(spec).apply(variables, adversarial, True, mutable="batch_stats")
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean(), updated["batch_stats"]
