"""Stickers along a drive-past as metrics and report blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

from artifact_design.drive_past import DriveResult
from patch3d.evaluation.metrics import mast
from patch3d.evaluation.sweep import Sweep
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table

_SHOWN = 8


def _read(sweeps: Sequence[Sweep], labels: Sequence[int]) -> list[Sweep]:
    return [sweep.predicting(label) for sweep, label in zip(sweeps, labels, strict=True)]


def metrics(result: DriveResult) -> dict[str, Any]:
    low, high = result.mast_interval()
    return {
        "mast": mast(result.attacked),
        "low": low,
        "high": high,
        "mast_without_sticker": mast(result.plain),
        "accuracy": mast(_read(result.attacked, result.labels)),
        "accuracy_without_sticker": mast(_read(result.plain, result.labels)),
        "pairs": [
            {"class": label, "target": sweep.target, "mast": mast(sweep)}
            for label, sweep in zip(result.labels, result.attacked, strict=True)
        ],
    }


def blocks(results: Mapping[str, DriveResult], names: Sequence[str]) -> list[Block]:
    first = next(iter(results.values()))
    distances, rows = first.attacked[0].grid.z, []
    for arm, found in ((arm, metrics(result)) for arm, result in results.items()):
        scores = "{mast:.2f} ({low:.2f} to {high:.2f})", "{mast_without_sticker:.2f}"
        read = "{accuracy:.1%}", "{accuracy_without_sticker:.1%}"
        rows.append([arm, *(cell.format(**found) for cell in (*scores, *read))])
    shown = range(0, len(first.labels), -(-len(first.labels) // _SHOWN))
    pictures = [
        [1 + own.signs[i, ..., 3:] * (own.signs[i, ..., :3] - 1) for i in shown]
        for own in results.values()
    ]
    titles = [f"as {names[first.attacked[i].target or 0]}" for i in shown]
    curves = {arm: (distances, own.success_rates()) for arm, own in results.items()}
    return [
        f"Each of {len(first.labels)} stickers makes one sign imitate another class. It is trained "
        "over the whole drive, and tested in held-out scenes while the camera follows the sign. "
        "mAST is the targeted success, averaged along the drive and over the stickers.",
        Table(["Standard", "mAST", "Without", "Read correctly", "Without"], rows),
        Figure(
            "stickers", "Some of the stickers.", plots.gallery(pictures, [titles], list(results))
        ),
        Figure(
            "drive_past",
            f"Targeted success, with 95% intervals that count the {len(set(first.scenes))} scenes.",
            plots.rate_curves([[plots.Panel(curves)]], "distance ahead (m)", "success"),
        ),
    ]
