"""Defences: each is a loss and a recipe, for the one loop in `artifact_design.training`."""

from artifact_design.defenses.training.base import Defense
from artifact_design.defenses.training.dajat import DAJATDefense
from artifact_design.defenses.training.doa import DOADefense
from artifact_design.defenses.training.ibp import IBPDefense
from artifact_design.defenses.training.joint import JointDefense
from artifact_design.defenses.training.pgd import PGDDefense
from artifact_design.defenses.training.plain import PlainTraining
from artifact_design.defenses.training.score import SCOREDefense
from artifact_design.defenses.training.trades import TRADESDefense

DEFENSES: dict[str, type[Defense]] = {
    "plain": PlainTraining,
    "pgd": PGDDefense,
    "trades": TRADESDefense,
    "score": SCOREDefense,
    "doa": DOADefense,
    "dajat": DAJATDefense,
    "joint": JointDefense,
    "ibp": IBPDefense,
}
