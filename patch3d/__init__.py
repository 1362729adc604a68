"""How well does an adversarial patch fool a classifier as the camera's 3D pose changes?"""

from patch3d import pictures  # noqa: F401 (It registers them.)
from patch3d.core.devices import use_all_cores
from patch3d.core.version import __version__
from patch3d.data.patch_file import export_patch, load_patch
from patch3d.data.photos import Photos, load_images
from patch3d.evaluation.metrics import mast, mast_interval, reach
from patch3d.evaluation.sweep import Sweep, sweep_patches, sweep_poses
from patch3d.evaluation.worst_case import WorstCase, worst_poses
from patch3d.goals import Goal, Imitate, Misclassify
from patch3d.models.adapters.flax_models import from_flax
from patch3d.models.adapters.torch_models import from_torch
from patch3d.models.description import Description
from patch3d.models.loading import load_classifier
from patch3d.models.networks.onnx_export import export_onnx
from patch3d.optimization.api import optimize_patch, optimize_patches
from patch3d.optimization.config import PAPER_RECIPE, PatchConfig
from patch3d.optimization.trainer import PatchState, Surfaces
from patch3d.rendering.conditions import Conditions
from patch3d.rendering.geometry import Camera, Pose, project_corners
from patch3d.rendering.poses import DrivePast, PoseGrid, PoseRange
from patch3d.rendering.render import render_patch
from patch3d.victims.classifier import Classifier
from patch3d.victims.preprocessing import Preprocessing
from patch3d.victims.victim import Victim

__all__ = [
    "PAPER_RECIPE",
    "Camera",
    "Classifier",
    "Conditions",
    "Description",
    "DrivePast",
    "Goal",
    "Imitate",
    "Misclassify",
    "PatchConfig",
    "PatchState",
    "Photos",
    "Pose",
    "PoseGrid",
    "PoseRange",
    "Preprocessing",
    "Surfaces",
    "Sweep",
    "Victim",
    "WorstCase",
    "__version__",
    "export_onnx",
    "export_patch",
    "from_flax",
    "from_torch",
    "load_classifier",
    "load_images",
    "load_patch",
    "mast",
    "mast_interval",
    "optimize_patch",
    "optimize_patches",
    "project_corners",
    "reach",
    "render_patch",
    "sweep_patches",
    "sweep_poses",
    "use_all_cores",
    "worst_poses",
]
