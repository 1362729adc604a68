"""What an attacker wants of a victim's outputs."""

from patch3d.goals.goal import Goal
from patch3d.goals.imitate import Imitate
from patch3d.goals.misclassify import Misclassify

GOALS: dict[str, type[Goal]] = {
    "imitate": Imitate,
    "misclassify": Misclassify,
}
"""The goals by their names in `--goal`."""
