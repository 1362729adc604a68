"""How should signs be designed so that classifiers resist attack?"""

from artifact_design.attacks.ensemble import AttackResult
from artifact_design.attacks.suite import AttackConfig
from artifact_design.colors import ColorConfig, ColorResult, optimize_colors
from artifact_design.defenses.doa import DOADefense
from artifact_design.defenses.pgd import PGDDefense
from artifact_design.evaluation import autoattack, evaluate, robustness_curve, sticker_attack
from artifact_design.gtsrb import load_gtsrb
from artifact_design.scenes import Scenes, generate_scenes
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard, save_standard
from artifact_design.synthesis import Dataset, Split, instantiate
from artifact_design.training import TrainConfig, TrainState, train_classifier

__all__ = [
    "AttackConfig",
    "AttackResult",
    "ColorConfig",
    "ColorResult",
    "DOADefense",
    "Dataset",
    "PGDDefense",
    "Scenes",
    "Split",
    "Standard",
    "TrainConfig",
    "TrainState",
    "autoattack",
    "evaluate",
    "generate_scenes",
    "instantiate",
    "load_gtsrb",
    "load_standard",
    "optimize_colors",
    "robustness_curve",
    "save_standard",
    "sticker_attack",
    "train_classifier",
]
