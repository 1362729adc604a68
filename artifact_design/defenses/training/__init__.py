"""Defences that work by training. Each is a `TrainingRecipe` for the one training loop.

To add one, subclass `TrainingRecipe` or `DigitalRecipe` in a new file, and list it in `DEFENSES`.
"""

from artifact_design.defenses.training.dajat import DAJATDefense
from artifact_design.defenses.training.doa import DOADefense
from artifact_design.defenses.training.ibp import IBPDefense
from artifact_design.defenses.training.joint import JointDefense
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.defenses.training.plain import PlainTraining
from artifact_design.defenses.training.recipe import TrainingRecipe
from artifact_design.defenses.training.score import SCOREDefense
from artifact_design.defenses.training.trades import TRADESDefense

DEFENSES: dict[str, type[TrainingRecipe]] = {
    "plain": PlainTraining,
    "pgd": PGDDefense,
    "trades": TRADESDefense,
    "score": SCOREDefense,
    "doa": DOADefense,
    "dajat": DAJATDefense,
    "joint": JointDefense,
    "ibp": IBPDefense,
}
"""The recipes by their names in `--defense`."""
