"""What the command line needs from an experiment."""

import abc
from pathlib import Path
from typing import Any, ClassVar, Self

from patch3d.core.settings import Settings, setting
from patch3d.reporting.report import Findings
from patch3d.runner.dry_run import Work
from patch3d.runner.run import Run


def seed_setting() -> Any:
    """Declares the field `seed`, which every experiment's settings have."""
    return setting(0, "Seeds every random draw.", 0, 2**31 - 1, evaluation=True)


class Experiment(abc.ABC):
    """Making one loads and checks its inputs, before anything is compiled or written.

    Attributes:
        name: The value of `--experiment`.
        defaults: Its settings, from which its flags derive.
        trains: Whether it trains anything. `eval` starts one that does not.
        implied_by: With a new `--workdir`, `eval` starts it if one of these flags is given.
        inputs: Digests of the files that it read, by name. A run is resumed only on the same.
            They cover every setting that names a file, and are the same on any processor.
    """

    name: ClassVar[str]
    defaults: ClassVar[Settings]
    trains: ClassVar[bool] = True
    implied_by: ClassVar[tuple[str, ...]] = ()
    inputs: dict[str, str]

    @classmethod
    def for_training(cls, settings: Any, run: Run) -> Self:
        """The experiment that starts or resumes `run`, from the inputs that the settings name."""
        return cls(settings, run)  # type: ignore[call-arg]

    @classmethod
    def for_evaluation(cls, settings: Any, run: Run) -> Self:
        """The experiment that evaluates a finished `run` again.

        One that trains overrides this, to read what the run stored in place of what it trained on.
        """
        return cls.for_training(settings, run)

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
