"""Stickers along a drive-past as metrics and report blocks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from artifact_design.drive_past import DriveResult
from patch3d.evaluation.metrics import mast
from patch3d.evaluation.sweep import Sweep
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table

_SHOWN = 8


def _read_as(sweeps: Sequence[Sweep], labels: Sequence[int]) -> list[Sweep]:
    """The sweeps, where a trial now succeeds if the sign is read as its own class."""
    return [sweep.predicting(label) for sweep, label in zip(sweeps, labels, strict=True)]


def metrics(result: DriveResult) -> dict[str, Any]:
    low, high = result.mast_interval()
    return {
        "mast": mast(result.attacked),
        "low": low,
        "high": high,
        "mast_without_sticker": mast(result.plain),
        "accuracy": mast(_read_as(result.attacked, result.labels)),
        "accuracy_without_sticker": mast(_read_as(result.plain, result.labels)),
        "pairs": [
            {"class": label, "target": sweep.target, "mast": mast(sweep)}
            for label, sweep in zip(result.labels, result.attacked, strict=True)
        ],
    }


def blocks(results: Mapping[str, DriveResult], names: Sequence[str]) -> list[Block]:
    """Compares the drive-pasts of several standards, which are given by name."""
    first = next(iter(results.values()))
    rows = [[arm, *_cells(metrics(result))] for arm, result in results.items()]
    shown = range(0, len(first.labels), math.ceil(len(first.labels) / _SHOWN))
    pictures = [[_on_white(result.signs[pair]) for pair in shown] for result in results.values()]
    targets = [sweep.target for sweep in first.attacked if sweep.target is not None]
    titles = [f"as {names[targets[pair]]}" for pair in shown]
    distances = first.attacked[0].grid.z
    curves = {arm: (distances, result.success_rates()) for arm, result in results.items()}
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


def _cells(scores: Mapping[str, Any]) -> list[str]:
    return [
        f"{scores['mast']:.2f} ({scores['low']:.2f} to {scores['high']:.2f})",
        f"{scores['mast_without_sticker']:.2f}",
        f"{scores['accuracy']:.1%}",
        f"{scores['accuracy_without_sticker']:.1%}",
    ]


def _on_white(sign: np.ndarray) -> np.ndarray:
    return 1 + sign[..., 3:] * (sign[..., :3] - 1)
