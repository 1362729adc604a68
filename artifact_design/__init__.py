"""How should signs be designed so that classifiers resist attack?"""

from artifact_design import pictures  # noqa: F401 (It registers them.)
from artifact_design.defenses.inference import InferenceDefense
from artifact_design.defenses.training import (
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
from artifact_design.evaluation.api import autoattack, evaluate, robustness_curve, sticker_attack
from artifact_design.evaluation.config import AttackConfig
from artifact_design.evaluation.proofs import certify, export_properties
from artifact_design.evaluation.result import AttackResult
from artifact_design.search.api import ColorResult, optimize_colors, optimize_pictograms
from artifact_design.search.color_config import ALGORITHM_1, ColorConfig
from artifact_design.search.color_limits import ColorLimits
from artifact_design.search.pictogram_files import load_pool
from artifact_design.search.pictograms import PictogramConfig, PictogramResult
from artifact_design.signs.saving import save_standard
from artifact_design.signs.standard import Region, Sign, Standard
from artifact_design.signs.standard_file import load_standard
from artifact_design.synthesis.dataset import Dataset, instantiate
from artifact_design.synthesis.gtsrb import load_gtsrb
from artifact_design.synthesis.scene_files import load_scenes
from artifact_design.synthesis.scenes import Scenes, generate_scenes
from artifact_design.synthesis.splits import Split
from artifact_design.training.api import train_classifier
from artifact_design.training.config import TrainConfig
from artifact_design.training.trainer import TrainState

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
    "InferenceDefense",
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
