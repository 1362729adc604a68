"""Training on interval bounds, for models that can be certified (Gowal et al., 2018)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from artifact_design.defenses.training import schedules
from artifact_design.defenses.training.digital import DigitalRecipe
from artifact_design.defenses.training.recipe import Batch, Images, Statistics
from artifact_design.threats.threat import Example
from patch3d.core.errors import InputError
from patch3d.core.settings import setting
from patch3d.core.sharding import shard
from patch3d.models.networks.bounds import worst_logits
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec, Network, built_in
from patch3d.models.networks.trainable import batch_statistics
from patch3d.victims.classifier import Classifier

_MAX_GRADIENT_NORM = 5


@dataclasses.dataclass(frozen=True)
class IBPDefense(DigitalRecipe):
    """Minimises the cross-entropy of the worst logits under interval bound propagation (IBP).

    Batch norms take the clean batch's statistics, as Shi et al. (2021) advise.
    """

    peak_rate = 0.01

    ramp: float = setting(0.4, "The share of the steps over which the budget grows.", 1e-6, 1)
    clean_weight: float = setting(0.2, "The weight of the loss on clean images.", 0, 1)
    sparsity: float = setting(1e-4, "The weight of the kernels' L1 norm in the loss.", 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm != "linf":
            raise InputError(f"norm is {self.norm}; the defence ibp trains on boxes, so give linf")

    def loss(self, spec: ModelSpec, variables: Variables, batch: Batch) -> tuple[Array, Statistics]:
        def cross_entropy(logits: Array) -> Array:
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()

        clean_logits, of_batch, running = batch_statistics(spec, variables, batch.images)
        model = Network.from_variables(spec, {**variables, "batch_stats": of_batch}).model
        epsilon = self.ball_at((batch.progress / self.ramp) ** 2).epsilon
        worst = worst_logits(model, shard(batch.images), batch.labels, epsilon)
        clean_loss = cross_entropy(clean_logits)
        worst_loss = cross_entropy(worst)
        kernels = [layer["kernel"] for layer in variables["params"].values() if "kernel" in layer]
        penalty = self.sparsity * sum(jnp.abs(kernel).sum() for kernel in kernels)
        loss = self.clean_weight * clean_loss + (1 - self.clean_weight) * worst_loss + penalty
        return loss, running

    def image_gradients(self, classifier: Classifier, examples: Example, steps: int) -> Images:
        """The gradient of the worst logits' cross-entropy. No attack runs, so `steps` is unused."""
        model = built_in(classifier, "the defence ibp")

        def worst_loss(images: Array) -> Array:
            worst = worst_logits(model, images, examples.goal.truth, self.epsilon)
            return jax.nn.logsumexp(worst, 1).sum()  # The true class's worst logit is 0.

        return jax.grad(worst_loss)(examples.image)

    def optimizer(self, steps: int, peak: float, decay: float) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.adam(schedules.one_cycle(peak, steps)),
        )

    def unused_options(self) -> dict[str, str]:
        return {
            "weight_decay": "the defence ibp trains with Adam and its own sparsity",
            "color_attack_steps": "the defence ibp moves colours by its bounds, with no attack",
        }
