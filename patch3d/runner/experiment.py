"""What the command line needs from an experiment."""

import abc
import dataclasses
from pathlib import Path
from typing import ClassVar

from patch3d.core.settings import Settings, setting
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.runs import Run


@dataclasses.dataclass(frozen=True)
class ExperimentSettings(Settings):
    """The settings that every experiment has."""

    seed: int = setting(0, "Seeds every random draw.", 0, 2**31 - 1, evaluation=True)


class Experiment(abc.ABC):
    """Constructing one loads and checks its inputs, before anything is compiled or written.

    Attributes:
        name: The value of `--experiment`.
        defaults: Its settings, from which its flags derive.
        trains: Whether it trains anything. `eval` starts one that does not.
        inputs: Digests of the files that it read, by name. A run is resumed only on the same.
            They cover every setting that names a file, and are the same on any processor.
    """

    name: ClassVar[str]
    defaults: ClassVar[Settings]
    trains: ClassVar[bool] = True
    inputs: dict[str, str]

    @abc.abstractmethod
    def __init__(self, settings: Settings, run: Run) -> None: ...

    def inputs_in_format_1(self) -> dict[str, str]:
        """`inputs` as a run of format 1 recorded them, for resuming one."""
        return self.inputs

    def train(self) -> None:  # noqa: B027
        """Trains, resuming if it can, and saves the products in the run directory."""

    @abc.abstractmethod
    def evaluate(self, folder: Path) -> Findings:
        """Scores the saved products. The report will go into `folder`, as may other files."""

    def training_work(self) -> list[Work]:
        """What `train` spends its time on, for `--dry_run`."""
        return []

    def evaluation_work(self) -> list[Work]:
        """The same for `evaluate`."""
        return []
