"""What a goal is: a smooth score to climb, and the verdict on whether an attack has succeeded."""

import abc
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Bool, Float

from patch3d.core.pytree import pytree


@pytree
class Goal(abc.ABC):
    """The attacker's aim for one image. Its methods take the victim's outputs for that image.

    The goals of a batch are one `Goal` whose fields have a leading axis. The functions below
    the class take those.

    Attributes:
        truth: What the victim ought to predict: for a classifier, a class index. Attacks take
            it from the label, and patches from the prediction without the patch.
        target: The class that the attacker wants.
        uses_truth: The methods read `truth`. If not, it may be left out.
        uses_target: The methods read `target`. If not, it may be left out.
        success: What it means to meet the goal, as the end of "An attack succeeds if ...".
    """

    truth: Any = None
    target: Any = None
    uses_truth: ClassVar[bool]
    uses_target: ClassVar[bool]
    success: ClassVar[str]

    @abc.abstractmethod
    def score(self, outputs: Any) -> Float[Array, ""]:
        """The log-odds, log(p / (1 - p)), that the goal is met. It is smooth in the outputs."""

    @abc.abstractmethod
    def margin(self, outputs: Any) -> Float[Array, ""]:
        """By how much the goal is met, in logits: positive if it is, and negative if it is not."""

    @abc.abstractmethod
    def is_met(self, outputs: Any) -> Bool[Array, ""]:
        """The verdict. It also settles ties, and outputs that are not numbers."""

    def cross_entropy(self, outputs: Any) -> Float[Array, ""]:
        """What an attack by cross-entropy maximises. Unless overridden, it is log p(goal met)."""
        return jax.nn.log_sigmoid(self.score(outputs))


def scores(goals: Goal, outputs: Any) -> Float[Array, " n"]:
    """`Goal.score` for each image of a batch."""
    return jax.vmap(type(goals).score)(goals, outputs)


def margins(goals: Goal, outputs: Any) -> Float[Array, " n"]:
    """`Goal.margin` for each image of a batch."""
    return jax.vmap(type(goals).margin)(goals, outputs)


def verdicts(goals: Goal, outputs: Any) -> Bool[Array, " n"]:
    """`Goal.is_met` for each image of a batch."""
    return jax.vmap(type(goals).is_met)(goals, outputs)
