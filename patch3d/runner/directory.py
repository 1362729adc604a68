"""A run directory's records: what the run began with, and its results."""

import json
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from patch3d.core.errors import InputError
from patch3d.core.version import __version__
from patch3d.data.files import write_json
from patch3d.reporting.report import Findings, write_report
from patch3d.runner.records import Record, read_record

RUN_FORMAT = 2  # Format 1 had other defaults, and digests that depended on the processor.
RESULTS_FORMAT = 1
HISTORY = "training.json"
LOCK = ".lock"


class RunDirectory:
    """One experiment's folder. Nothing is written until `begin`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()  # Orbax takes absolute paths only.

    @property
    def started(self) -> bool:
        return (self.folder / "run.json").exists()

    @property
    def finished(self) -> bool:
        return (self.folder / "results.json").exists()

    def record(self) -> Record:
        """The experiment, settings and input digests that the run began with."""
        if not self.started:
            raise InputError(f"{self.folder} holds no run; give the --workdir of train.py")
        remedy = "restore it from a copy, or begin again in a new --workdir"
        record = read_record(self.folder / "run.json", remedy, format_version=int)
        if not 1 <= record["format_version"] <= RUN_FORMAT:
            raise InputError(
                f"{self.folder} has format version {record['format_version']}, and this "
                f"release reads versions up to {RUN_FORMAT}; upgrade the package"
            )
        return record.checked(experiment=str, settings=dict, inputs=dict)

    def history(self, model: str = "") -> Record:
        """What training left for the evaluation: the run's own, or that of one of its models."""
        remedy = "delete it and any results.json, and train.py makes both again"
        return read_record(self.folder / model / HISTORY, remedy)

    def check_free(self) -> None:
        """Refuses a folder that holds someone's files, which a new run could overwrite."""
        leftovers = {LOCK, "run.json.partial", ".DS_Store"}
        if self.folder.is_dir():
            is_empty = all(file.name in leftovers for file in self.folder.iterdir())
            is_free = is_empty or self.started
        else:
            is_free = not self.folder.exists()
        if not is_free:
            raise InputError(f"{self.folder} is neither empty nor a run; choose another --workdir")

    def check_unchanged(self, part: str, saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Refuses to go on if any value differs, naming each."""
        changes = [
            f"{name} was {saved.get(name)}, now {value}"
            for name, value in now.items()
            if _as_stored(saved.get(name)) != _as_stored(value)
        ]
        if changes:
            raise InputError(
                f"{self.folder} holds a run with other {part} ({'; '.join(changes)}); "
                "restore them, or choose another --workdir"
            )

    def begin(
        self, experiment: str, settings: Mapping[str, Any], inputs: Mapping[str, str]
    ) -> None:
        """Records a new run."""
        write_json(self.folder / "run.json", _header(RUN_FORMAT, experiment, settings, inputs))

    def resume(self, inputs: Mapping[str, str], moved: Mapping[str, str]) -> None:
        """Checks that the inputs are those that the run began with, and records their new paths."""
        record = self.record()
        self.check_unchanged("inputs", record["inputs"], inputs)
        if moved:
            write_json(self.folder / "run.json", record | {"settings": record["settings"] | moved})

    def new_evaluation(self) -> Path:
        """The folder for a further evaluation: a new one, or the one that was interrupted."""
        taken = (file.parent for file in (self.folder / "evaluations").glob("*/results.json"))
        number = max((int(f.name) for f in taken if f.name.isdecimal()), default=0) + 1
        return self.folder / "evaluations" / f"{number:03}"

    def results(self) -> Record:
        remedy = "delete it, and train.py with this --workdir evaluates the run again"
        return read_record(self.folder / "results.json", remedy, metrics=dict, failure=str | None)

    def is_extended_by(self, metrics: Mapping[str, Any]) -> bool:
        """Whether `metrics` repeats every one of the run's own figures, and adds some."""

        def holds(new: Any, old: Any) -> bool:
            if isinstance(new, dict) and isinstance(old, dict):
                figures = old.keys() - {"reliable", "least_contrast"}  # 0.1.0 flattered in both.
                return all(key in new and holds(new[key], old[key]) for key in figures)
            return new == old

        old, new = self.results()["metrics"], _as_stored(metrics)
        return new != old and holds(new, old)


def write_results(
    folder: Path,
    experiment: str,
    settings: Mapping[str, Any],
    inputs: Mapping[str, str],
    findings: Findings,
) -> None:
    """Writes the report, then `results.json`, whose presence marks the work as finished."""
    header = _header(RESULTS_FORMAT, experiment, settings, inputs)
    write_report(folder, findings, {k: header[k] for k in ("settings", "inputs", "versions")})
    outcome = {
        "metrics": findings.metrics,
        "warnings": findings.warnings,
        "failure": findings.failure,
    }
    write_json(folder / "results.json", header | outcome)


def _as_stored(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _header(
    version: int, experiment: str, settings: Mapping[str, Any], inputs: Mapping[str, str]
) -> dict[str, Any]:
    packages = ("jax", "jaxlib", "flax", "optax", "dm-pix", "numpy", "pillow", "orbax-checkpoint")
    versions = {"python": platform.python_version(), "patch3d": __version__}
    versions |= {name: metadata.version(name) for name in packages}
    versions |= {"device": jax.devices()[0].device_kind, "devices": str(jax.device_count())}
    return {
        "format_version": version,
        "experiment": experiment,
        "settings": dict(settings),
        "inputs": dict(inputs),
        "versions": versions,
    }
