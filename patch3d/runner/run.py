"""The parts of one run that an experiment works with."""

from pathlib import Path

from patch3d.runner.cache import EvaluationCache
from patch3d.runner.checkpoints import Checkpoints
from patch3d.runner.directory import RunDirectory
from patch3d.runner.jobs import JobQueue


class Run:
    """Making one writes nothing.

    Attributes:
        folder: Where the run's products go.
        directory: Its settings, training history and results.
        jobs: Its lock, and the jobs that the tasks of an array share.
        cache: The saved steps of an unfinished evaluation.
        checkpoints: The saved states of its trainings.
    """

    def __init__(self, folder: str | Path, array: bool = False) -> None:
        self.directory = RunDirectory(folder)
        self.folder = self.directory.folder
        self.jobs = JobQueue(self.directory, array)
        self.cache = EvaluationCache(self.folder / "unfinished_evaluation")
        self.checkpoints = Checkpoints(self.folder, trash=self.cache.folder)
