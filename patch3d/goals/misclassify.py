"""The untargeted goal."""

import jax
from jaxtyping import Array, Bool, Float

from patch3d.core.pytree import pytree
from patch3d.goals.goal import Goal
from patch3d.goals.logits import lead, log_odds
from patch3d.victims.classifier import top_class


@pytree
class Misclassify(Goal):
    """Make a classifier predict anything but `truth`. Logits that are not numbers meet it."""

    uses_truth = True
    uses_target = False
    success = "the model's prediction changes"

    def score(self, outputs: Float[Array, " classes"]) -> Float[Array, ""]:
        return -log_odds(outputs, self.truth)

    def margin(self, outputs: Float[Array, " classes"]) -> Float[Array, ""]:
        return -lead(outputs, self.truth)

    def is_met(self, outputs: Float[Array, " classes"]) -> Bool[Array, ""]:
        return top_class(outputs) != self.truth

    def cross_entropy(self, outputs: Float[Array, " classes"]) -> Float[Array, ""]:
        """-log p(truth), the loss that the published untargeted attacks maximise."""
        return jax.nn.softplus(self.score(outputs))
