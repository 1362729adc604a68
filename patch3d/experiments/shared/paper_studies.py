"""The pose paper's four studies: their training ranges, tested ranges and published figures."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patch3d.core.setting_values import Range
from patch3d.rendering.poses import PoseGrid, PoseRange

SWEPT: dict[str, Range] = {
    "yaw_deg": (-90, 90),
    "pitch_deg": (-90, 90),
    "roll_deg": (-180, 180),
    "x": (-4, 4),
    "y": (-4, 4),
    "z": (2, 12),
}
LABELS = {
    "yaw_deg": "yaw (degrees)",
    "pitch_deg": "pitch (degrees)",
    "roll_deg": "roll (degrees)",
    "x": "offset to the right",
    "y": "offset downwards",
    "z": "distance",
}
_TRAINED: dict[str, list[Range]] = {
    "yaw_deg": [(-angle, angle) for angle in (0, 20, 40, 60)],
    "roll_deg": [(-angle, angle) for angle in (0, 45, 90, 180)],
    "z": [(7 - half, 7 + half) for half in (0, 1, 2, 3)],
}
_CHOICES = {"all": (0, 1, 2, 3), "ends": (0, 3), "widest": (3,)}
RANGE_CHOICES = tuple(_CHOICES)


class Study(NamedTuple):
    """`published` has the paper's mAST for each tier, at each of its training ranges."""

    axes: tuple[str, ...]
    source: str
    points: int
    published: dict[str, Sequence[float]]

    def ranges(self, choice: str) -> list[PoseRange]:
        """The training ranges: every combination of the chosen widths of the study's axes."""
        by_axis = [[_TRAINED[axis][width] for width in _CHOICES[choice]] for axis in self.axes]
        return [
            PoseRange().updated(dict(zip(self.axes, combination, strict=True)))
            for combination in itertools.product(*by_axis)
        ]

    def grid(self, points: int | None) -> PoseGrid:
        return PoseGrid(**{a: np.linspace(*SWEPT[a], points or self.points) for a in self.axes})

    def paper(self, tier: str, trained: PoseRange) -> float | None:
        return self.published[tier][self.ranges("all").index(trained)] if self.published else None

    def label(self, trained: PoseRange) -> str:
        ends = ((axis, getattr(trained, axis)) for axis in self.axes)
        return " × ".join(f"[{a:g}, {b:g}]" if axis == "z" else f"±{b:g}°" for axis, (a, b) in ends)


def range_name(trained: PoseRange) -> str:
    """A folder's name. The studies' narrowest ranges are one range, and share their patches."""
    return (
        f"yaw{trained.yaw_deg[1]:g}_roll{trained.roll_deg[1]:g}_z{trained.z[0]:g}-{trained.z[1]:g}"
    )


def _tiers(*rows: Sequence[float]) -> dict[str, Sequence[float]]:
    return dict(zip(("top", "middle", "bottom"), rows, strict=True))


STUDIES = {
    "yaw": Study(
        ("yaw_deg",),
        "Table 1 and Figure 3",
        61,
        _tiers((0.34, 0.43, 0.48, 0.52), (0.26, 0.34, 0.45, 0.47), (0.06, 0.09, 0.09, 0.07)),
    ),
    "roll": Study(
        ("roll_deg",),
        "Table 2 and Figure 4",
        61,
        _tiers((0.08, 0.49, 0.65, 0.81), (0.06, 0.35, 0.50, 0.49), (0.01, 0.04, 0.02, 0.02)),
    ),
    "loom": Study(
        ("z",),
        "Table 3 and Figure 5",
        61,
        _tiers((0.31, 0.53, 0.56, 0.67), (0.22, 0.41, 0.52, 0.57), (0.04, 0.13, 0.14, 0.20)),
    ),
    "yaw_roll": Study(("yaw_deg", "roll_deg"), "Figure 6", 21, {}),
}
