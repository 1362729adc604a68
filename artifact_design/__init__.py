"""How should signs be designed so that classifiers resist attack?"""

from artifact_design.attacks.ensemble import AttackResult
from artifact_design.attacks.suite import AttackConfig
from artifact_design.certificates import certify, export_properties
from artifact_design.color_config import ALGORITHM_1, ColorConfig
from artifact_design.colors import ColorResult, optimize_colors
from artifact_design.defenses import (
    DAJATDefense,
    DOADefense,
    IBPDefense,
    JointDefense,
    PGDDefense,
    PlainTraining,
    SCOREDefense,
    TRADESDefense,
)
from artifact_design.drive_past import DriveConfig, DriveResult, drive_past_attack
from artifact_design.evaluation import autoattack, evaluate, robustness_curve, sticker_attack
from artifact_design.gtsrb import load_gtsrb
from artifact_design.legibility import ColorLimits
from artifact_design.pictogram_pool import load_pool
from artifact_design.pictograms import PictogramConfig, PictogramResult, optimize_pictograms
from artifact_design.scene_files import load_scenes
from artifact_design.scenes import Scenes, generate_scenes
from artifact_design.standard import Region, Sign, Standard
from artifact_design.standard_file import load_standard, save_standard
from artifact_design.synthesis import Dataset, Split, instantiate
from artifact_design.training import TrainConfig, TrainState, train_classifier

__all__ = [
    "ALGORITHM_1",
    "AttackConfig",
    "AttackResult",
    "ColorConfig",
    "ColorLimits",
    "ColorResult",
    "DAJATDefense",
    "DOADefense",
    "Dataset",
    "DriveConfig",
    "DriveResult",
    "IBPDefense",
    "JointDefense",
    "PGDDefense",
    "PictogramConfig",
    "PictogramResult",
    "PlainTraining",
    "Region",
    "SCOREDefense",
    "Scenes",
    "Sign",
    "Split",
    "Standard",
    "TRADESDefense",
    "TrainConfig",
    "TrainState",
    "autoattack",
    "certify",
    "drive_past_attack",
    "evaluate",
    "export_properties",
    "generate_scenes",
    "instantiate",
    "load_gtsrb",
    "load_pool",
    "load_scenes",
    "load_standard",
    "optimize_colors",
    "optimize_pictograms",
    "robustness_curve",
    "save_standard",
    "sticker_attack",
    "train_classifier",
]
