"""How well does an adversarial patch fool a classifier as the camera's 3D pose changes?"""

from patch3d.core.classifier import Classifier, Preprocessing
from patch3d.core.images import Photos, load_images
from patch3d.core.version import __version__
from patch3d.geometry import Camera, Pose, project_corners
from patch3d.metrics import mast
from patch3d.models.weights import load_classifier
from patch3d.optimize import PatchConfig, PatchState, optimize_patch
from patch3d.poses import PoseGrid, PoseRange
from patch3d.render import render_patch
from patch3d.sweep import Sweep, sweep_poses

__all__ = [
    "Camera",
    "Classifier",
    "PatchConfig",
    "PatchState",
    "Photos",
    "Pose",
    "PoseGrid",
    "PoseRange",
    "Preprocessing",
    "Sweep",
    "__version__",
    "load_classifier",
    "load_images",
    "mast",
    "optimize_patch",
    "project_corners",
    "render_patch",
    "sweep_poses",
]
