"""What patches are to achieve. A patch meets many photos, so it has a goal for each of them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from patch3d.core.errors import InputError
from patch3d.core.names import hint
from patch3d.core.pytree import pytree, static
from patch3d.goals import GOALS
from patch3d.goals.goal import Goal
from patch3d.victims.victim import Victim

DEFAULT_GOAL = "imitate"


def goal_named(name: str) -> type[Goal]:
    """The class that is registered in `GOALS` under this name."""
    if name not in GOALS:
        raise InputError(f"goal is {name!r}; {hint(str(name), GOALS)}")
    return GOALS[name]


@pytree
class Aim:
    """One kind of goal, whose target belongs to the patch and whose truth belongs to the photo.

    Attributes:
        goal: The kind of goal.
        targets: Each patch's class, or None if the goal has no target.
        truths: The victim's prediction on each photo without a patch. It is None until the
            photos are known, and stays None if the goal does not use it.
    """

    goal: type[Goal] = static()
    targets: Any = None
    truths: Any = None

    @staticmethod
    def create(victim: Victim, goal: str, targets: Sequence[int | str] | None) -> "Aim":
        """From a goal's name, and each patch's target as an index or a name of the victim's."""
        kind = goal_named(goal)
        if kind.uses_target and targets is None:
            raise InputError(f"the goal {goal} needs a target; give a class's index or name")
        if targets is None:
            return Aim(kind)
        if not kind.uses_target:
            raise InputError(f"target has no effect, as the goal {goal} has none; leave it out")
        return Aim(kind, np.array([victim.class_index(target) for target in targets], np.int32))

    @property
    def patch_count(self) -> int:
        """One patch for each target, or a single one if the goal has no target."""
        return 1 if self.targets is None else len(self.targets)

    @property
    def lacks_truths(self) -> bool:
        return self.goal.uses_truth and self.truths is None

    def with_truths(self, truths: Any) -> "Aim":
        """The aim on photos for which the victim predicts `truths`."""
        return dataclasses.replace(self, truths=truths) if self.goal.uses_truth else self

    def target_of(self, patch: int) -> int | None:
        return None if self.targets is None else int(self.targets[patch])

    def goals(self, patch_indices: Any, photo_indices: Any) -> Goal:
        """The batch of goals for trials that each put one patch on one photo."""
        return self.goal(
            truth=None if self.truths is None else jnp.asarray(self.truths)[photo_indices],
            target=None if self.targets is None else jnp.asarray(self.targets)[patch_indices],
        )
