"""Both papers' experiments, for the command line."""

import patch3d.experiments
from artifact_design.experiments.robustness import RobustnessExperiment
from artifact_design.experiments.signs import SignsExperiment
from artifact_design.experiments.stickers import StickersExperiment

EXPERIMENTS = (
    *patch3d.experiments.EXPERIMENTS,
    SignsExperiment,
    StickersExperiment,
    RobustnessExperiment,
)
