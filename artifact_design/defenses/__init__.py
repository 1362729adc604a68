"""Defences: each is a loss and a recipe, for the one loop in `artifact_design.training`."""

from artifact_design.defenses.base import Defense
from artifact_design.defenses.dajat import DAJATDefense
from artifact_design.defenses.doa import DOADefense
from artifact_design.defenses.ibp import IBPDefense
from artifact_design.defenses.joint import JointDefense
from artifact_design.defenses.pgd import PGDDefense
from artifact_design.defenses.plain import PlainTraining
from artifact_design.defenses.score import SCOREDefense
from artifact_design.defenses.trades import TRADESDefense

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
