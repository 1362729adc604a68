"""How should signs be designed so that classifiers resist attack?"""

from artifact_design.colors import ColorConfig, ColorResult, optimize_colors
from artifact_design.gtsrb import load_gtsrb
from artifact_design.scenes import Scenes, generate_scenes
from artifact_design.standard import Standard
from artifact_design.standard_file import load_standard, save_standard
from artifact_design.synthesis import Dataset, Split, instantiate
from artifact_design.training import TrainConfig, TrainState, train_classifier

__all__ = [
    "ColorConfig",
    "ColorResult",
    "Dataset",
    "Scenes",
    "Split",
    "Standard",
    "TrainConfig",
    "TrainState",
    "generate_scenes",
    "instantiate",
    "load_gtsrb",
    "load_standard",
    "optimize_colors",
    "save_standard",
    "train_classifier",
]
