"""Evaluating designs that were each trained several times, with consecutive seeds."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from artifact_design.evaluation.caveats import Caveat, collapsed_classes
from artifact_design.experiments.reports import assessment_report
from artifact_design.experiments.reports.headline import warnings_of
from artifact_design.experiments.shared.assessment import Assessed
from artifact_design.experiments.shared.held_out import HeldOutAttacks
from artifact_design.experiments.shared.model_store import ModelStore
from patch3d.core.settings import setting
from patch3d.reporting.report import Block, Table


def seeds_setting() -> Any:
    """Declares the field `seeds`."""
    return setting(3, "Models to train for each design, with seeds from --seed upwards.", 1, 100)


class Scored(NamedTuple):
    """The outcomes of one seed's model, with one entry for each image in the arrays.

    Attributes:
        folder: The model's folder within the run.
        benign: Which test images are classified correctly without an attack.
        robust: Which withstand every attack. Only the first test images are attacked.
        by_threat: Which withstand the attacks of each threat.
        certified: Which are proven robust, if a proof covers every threat.
        caveats: Reasons not to rely on the figures.
        collapsed: The classes that almost never withstand the attacks, in words.
        scenes: The scene of each test image.
        validation: The robust accuracy on validation images, by which seeds are ranked.
        seconds: How long the training took.
    """

    folder: str
    benign: np.ndarray
    robust: np.ndarray
    by_threat: dict[str, np.ndarray]
    certified: np.ndarray | None
    caveats: tuple[Caveat, ...]
    collapsed: str
    scenes: np.ndarray
    validation: float
    seconds: float


def best_seed(runs: Sequence[Scored]) -> Scored:
    """Returns the model that did best on validation images."""
    return max(runs, key=lambda run: run.validation)


@dataclasses.dataclass(frozen=True)
class SeedResults[Design]:
    """The evaluation of every model of an experiment.

    Attributes:
        by_design: Each design's models, in the order of their seeds.
        records: A table of images for each model, by the name of its file.
        first_images: What the first model received, for the report.
    """

    by_design: dict[Design, list[Scored]]
    records: dict[str, Table]
    first_images: list[Block]

    @property
    def caveats(self) -> list[Caveat]:
        """The caveats of all the models."""
        return [caveat for run in self._runs() for caveat in run.caveats]

    @property
    def warnings(self) -> list[str]:
        """The caveats as sentences."""
        return warnings_of({run.folder: run.caveats for run in self._runs()})

    def _runs(self) -> list[Scored]:
        return [run for runs in self.by_design.values() for run in runs]


def assess_over_seeds[Design](
    attacks: HeldOutAttacks,
    models: ModelStore,
    folders: Mapping[Design, Sequence[str]],
    first_seed: int,
) -> SeedResults[Design]:
    """Attacks every model. The tasks of a job array share the models among them.

    Args:
        attacks: The evaluation that each model gets.
        models: The store that holds them, which must have validated them.
        folders: The names of each design's models, in the order of their seeds.
        first_seed: The seed of each design's first model. Models with the same seed are tested
            on the same draws, so that they can be compared in pairs.
    """
    jobs = {
        name: partial(attacks.assess, name, seed)
        for names in folders.values()
        for seed, name in enumerate(names, start=first_seed)
    }
    models.run.jobs.fill_cache({f"attack_{name}": job for name, job in jobs.items()})

    scored = {}
    records = {}
    first_images: list[Block] = []
    for name, job in jobs.items():
        assessed = job()
        first_images = first_images or assessment_report.inputs(assessed)
        records[f"{name}/images"] = assessment_report.records(assessed)
        # The adversarial images of hundreds of models would fill the disk.
        assessed.result.adversarial.file.unlink()
        scored[name] = _scored(name, assessed, models.history(name))
    by_design = {design: [scored[name] for name in names] for design, names in folders.items()}
    return SeedResults(by_design, records, first_images)


def _scored(folder: str, assessed: Assessed, history: Mapping[str, Any]) -> Scored:
    robust = assessed.result.robust
    return Scored(
        folder=folder,
        benign=assessed.benign,
        robust=robust,
        by_threat=assessed.result.by_threat,
        certified=assessed.certified_overall,
        caveats=assessed.caveats,
        collapsed=collapsed_classes(robust, assessed.labels, assessed.class_names),
        scenes=np.asarray(assessed.scenes),
        validation=history["validation"],
        seconds=history["seconds"],
    )
