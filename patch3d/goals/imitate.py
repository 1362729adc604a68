"""The targeted goal."""

from jaxtyping import Array, Bool, Float

from patch3d.core.pytree import pytree
from patch3d.goals.goal import Goal
from patch3d.goals.logits import lead, log_odds
from patch3d.victims.classifier import top_class


@pytree
class Imitate(Goal):
    """Make a classifier predict `target`. Logits that are not numbers do not meet it."""

    uses_truth = False
    uses_target = True
    success = "the model predicts the target"

    def score(self, outputs: Float[Array, " classes"]) -> Float[Array, ""]:
        return log_odds(outputs, self.target)

    def margin(self, outputs: Float[Array, " classes"]) -> Float[Array, ""]:
        return lead(outputs, self.target)

    def is_met(self, outputs: Float[Array, " classes"]) -> Bool[Array, ""]:
        return top_class(outputs) == self.target
