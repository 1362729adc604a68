"""The pose paper's experiments, for the command line."""

from patch3d.experiments.patch import PatchExperiment

EXPERIMENTS = (PatchExperiment,)
