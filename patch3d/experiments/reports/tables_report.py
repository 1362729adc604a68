"""One study's sweeps as metrics, the paper's table and figure, and per-photo records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patch3d.core.statistics import Rate, format_rate, rate
from patch3d.evaluation.metrics import mast
from patch3d.evaluation.sweep import Sweep, success_rates
from patch3d.evaluation.trials import WithoutPatch
from patch3d.experiments.reports import sweep_report
from patch3d.experiments.reports.effects import HEADINGS, effects
from patch3d.experiments.shared.paper_studies import LABELS, Study
from patch3d.goals import Imitate
from patch3d.rendering.poses import PoseRange
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table


class Cell(NamedTuple):
    """One tier's patches for one training range."""

    tier: str
    trained: PoseRange
    sweeps: list[Sweep]
    scores: dict[str, Any]
    without_patch: Rate
    effects: dict[str, Rate]


Cells = list[list[Cell]]  # A row for each tier.
SweepsByPatch = Mapping[tuple[PoseRange, int], Sweep]


def cells(
    study: Study,
    sweeps: SweepsByPatch,
    tiers: Mapping[str, list[int]],
    without_patch: WithoutPatch,
    labels: np.ndarray | None,
) -> Cells:
    """`without_patch` has a row of verdicts for each target, in the order of the tiers."""
    targets = [target for members in tiers.values() for target in members]
    photo_count = len(without_patch.predictions)

    def cell(tier: str, trained: PoseRange) -> Cell:
        members = [sweeps[trained, target] for target in tiers[tier]]
        predictions = np.hstack([sweep.predictions.reshape(photo_count, -1) for sweep in members])
        return Cell(
            tier=tier,
            trained=trained,
            sweeps=members,
            scores=sweep_report.scores(members) | {"paper": study.paper(tier, trained)},
            without_patch=rate(without_patch.verdicts[np.isin(targets, tiers[tier])].T),
            effects=effects(predictions, without_patch.predictions, labels),
        )

    ranges = list(dict.fromkeys(trained for trained, _ in sweeps))
    return [[cell(tier, trained) for trained in ranges] for tier in tiers]


def metrics(study: Study, rows: Cells) -> dict[str, Any]:
    return {
        "grid": {axis: values.tolist() for axis, values in rows[0][0].sweeps[0].grid.axes.items()},
        "cells": [
            {
                "tier": cell.tier,
                "trained": {axis: getattr(cell.trained, axis) for axis in study.axes},
                **cell.scores,
                "by_target": {str(sweep.target): mast(sweep) for sweep in cell.sweeps},
                "success": np.mean([sweep.success for sweep in cell.sweeps], 0).tolist(),
                "success_without_patch": cell.without_patch,
                **cell.effects,
            }
            for row in rows
            for cell in row
        ],
    }


def summary(name: str, study: Study, rows: Cells) -> dict[str, str]:
    def text(cell: Cell) -> str:
        paper = "" if cell.scores["paper"] is None else f" (paper {cell.scores['paper']:.2f})"
        return f"{study.label(cell.trained)} {cell.scores['mast']:.2f}{paper}"

    shown = slice(None, None, 1 if len(study.axes) == 1 else round(len(rows[0]) ** 0.5) + 1)
    return {f"mAST, {name}, {row[0].tier} tier": "; ".join(map(text, row[shown])) for row in rows}


def blocks(name: str, study: Study, rows: Cells) -> list[Block]:
    reaches = len(study.axes) == 1
    table = [
        [
            *(cell.tier, study.label(cell.trained), sweep_report.format_mast(cell.scores)),
            "" if cell.scores["paper"] is None else f"{cell.scores['paper']:.2f}",
            *(map(sweep_report.format_reach, cell.scores["reach"].values()) if reaches else ()),
        ]
        for row in rows
        for cell in row
    ]
    header = ["Tier", "Trained on", "mAST", "Paper" if study.published else ""]
    header += [f"Success ≥ {level:.0%}" for level in sweep_report.LEVELS if reaches]
    without = "; ".join(f"{row[0].tier} tier {format_rate(row[0].without_patch)}" for row in rows)
    return [
        f"Tested over {sweep_report.span(rows[0][0].sweeps[0].grid)}. "
        f"{sweep_report.criterion(Imitate)} "
        "Intervals cover the draw of photos, not of targets or training seeds.",
        Table(header, table),
        f"Success without a patch: {without}. Whatever class wins, over the same trials:",
        _effects(study, rows),
        *(_curves(name, study, rows) if reaches else _heatmaps(name, study, rows)),
    ]


def _effects(study: Study, rows: Cells) -> Table:
    header = ["Tier", "Trained on", *(HEADINGS[effect] for effect in rows[0][0].effects)]
    table = [
        [cell.tier, study.label(cell.trained), *map(format_rate, cell.effects.values())]
        for row in rows
        for cell in row
    ]
    return Table(header, table)


def _curves(name: str, study: Study, rows: Cells) -> list[Block]:
    (axis,) = study.axes

    def panel(cell: Cell) -> plots.Panel:
        curve = {f"{cell.tier} tier": (cell.sweeps[0].grid.axes[axis], success_rates(cell.sweeps))}
        return plots.Panel(curve, study.label(cell.trained), getattr(cell.trained, axis))

    png = plots.rate_curves([list(map(panel, row)) for row in rows], LABELS[axis], "success")
    return [
        Figure(name, "Each tier's success, with 95% intervals. The training range is shaded.", png)
    ]


def _heatmaps(name: str, study: Study, rows: Cells) -> list[Block]:
    figures: list[Block] = []
    for row in rows:
        maps = [sweep_report.heatmap(c.sweeps, c.trained, study.label(c.trained)) for c in row]
        side = round(len(maps) ** 0.5)
        grid = [maps[start::side] for start in range(side)]
        png = plots.heatmaps(grid, *(LABELS[axis] for axis in study.axes))
        caption = f"The {row[0].tier} tier's success. The box is the training range."
        figures.append(Figure(f"{name}_{row[0].tier}", caption, png))
    return figures


def records(study: Study, sweeps: SweepsByPatch, files: Sequence[Path]) -> Table:
    """A row for each patch and photo."""
    rows = [
        (study.label(trained), target, str(file), int(verdicts.sum()), verdicts.size)
        for (trained, target), sweep in sweeps.items()
        for file, verdicts in zip(files, sweep.verdicts, strict=True)
    ]
    return Table(["trained_on", "target", "file", "successes", "poses"], rows)
