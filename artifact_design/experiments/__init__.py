"""Both papers' experiments, for the command line."""

import patch3d.experiments
from artifact_design.experiments.signs import SignsExperiment

EXPERIMENTS = (*patch3d.experiments.EXPERIMENTS, SignsExperiment)
