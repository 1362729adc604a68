"""What an evaluation found, and writing it as results, records and a self-contained page."""

import base64
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from patch3d.core.checks import as_float
from patch3d.data.csv_tables import write_csv
from patch3d.data.files import write_text
from patch3d.data.stored_array import StoredArray
from patch3d.reporting import plots
from patch3d.reporting.fonts import read_key


@dataclasses.dataclass(frozen=True)
class Figure:
    """A PNG, shown in the report and saved as `figures/<name>.png`."""

    name: str
    caption: str
    png: bytes

    @property
    def stand_ins(self) -> dict[str, str]:
        """The words that no installed font could draw, by what the figure shows instead."""
        return read_key(self.png)


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]  # A record's may be a generator, to keep long ones out of memory.


Block = str | Table | Figure


@dataclasses.dataclass(frozen=True)
class Findings:
    """An evaluation's output.

    Attributes:
        title: The report's heading.
        metrics: For `results.json`.
        summary: The headline figures by name, for the report and the terminal.
        sections: Paragraphs, tables and figures under each heading.
        records: Per-image tables by name, each saved as `<name>.csv`.
        arrays: Each moved to `<name>.npy`.
        warnings: Reasons to doubt the figures.
        failure: Why a threshold that the user set was not met.
    """

    title: str
    metrics: dict[str, Any]
    summary: Mapping[str, str]
    sections: dict[str, Any]
    records: dict[str, Table]
    arrays: Mapping[str, StoredArray] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    failure: str | None = None


def contact_sheet(images: Any, names: Sequence[Any]) -> Figure:
    """The first images as the model gets them, under their files' or classes' names."""
    shown = as_float(images[:16])
    titles = [name.name if isinstance(name, Path) else str(name) for name in names[: len(shown)]]
    rows = [np.s_[start : start + 8] for start in range(0, len(shown), 8)]
    png = plots.gallery(
        [list(shown[row]) for row in rows], [titles[row] for row in rows], inches=1.1
    )
    height, width = shown.shape[1:3]
    return Figure(
        "inputs", f"The first test images, at the model's {width} x {height} pixels.", png
    )


def write_report(folder: Path, findings: Findings, provenance: Mapping[str, Any]) -> None:
    """Writes the figures, the records and `report.html`, which ends with `provenance`."""
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for blocks in findings.sections.values():
        for figure in (block for block in blocks if isinstance(block, Figure)):
            (folder / "figures" / f"{figure.name}.png").write_bytes(figure.png)
    for name, table in findings.records.items():
        write_csv(folder / f"{name}.csv", table.header, table.rows)
    for name, array in findings.arrays.items():
        array.file.replace(folder / f"{name}.npy")
    page = fill_template(
        "patch3d.reporting", "report.html.jinja", findings=findings, provenance=provenance
    )
    write_text(folder / "report.html", page)


def fill_template(package: str, name: str, **values: Any) -> str:
    """A package's HTML template, with every value escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = (resources.files(package) / name).read_text("utf-8")
    return environment.from_string(template).render(**values)
