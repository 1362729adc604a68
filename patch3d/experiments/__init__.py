"""The pose paper's experiments, for the command line."""

from patch3d.experiments.patch import PatchExperiment
from patch3d.experiments.screening import ScreeningExperiment
from patch3d.experiments.tables import TablesExperiment
from patch3d.experiments.transfer import TransferExperiment

EXPERIMENTS = (PatchExperiment, TransferExperiment, ScreeningExperiment, TablesExperiment)
