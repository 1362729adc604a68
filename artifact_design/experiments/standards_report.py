"""Standards and the pictogram search as report blocks."""

from collections.abc import Mapping, Sequence

import numpy as np

from artifact_design.pictogram_pool import Pool
from artifact_design.pictograms import Round
from artifact_design.standard import Standard
from patch3d.core import plots
from patch3d.core.images import to_bytes
from patch3d.core.report import Block, Figure, Table

INTERVALS = (
    "All standards are tested in the same held-out scenes with the same augmentations. Images "
    "that share a scene are not independent, so the intervals count scenes, and are wide."
)
POOL_CAPTION = (
    "The classes in the order of the search: the original, then the alternatives, each with "
    "the whole standard's mean robust accuracy on validation images."
)


def signs(name: str, standards: Mapping[str, Standard]) -> list[Block]:
    """A row of artwork for each standard, and their colours."""
    first, names = next(iter(standards)), next(iter(standards.values())).class_names
    artwork = {arm: list(standard.artwork()) for arm, standard in standards.items()}
    lines = [
        (np.s_[start : start + 8], arm) for start in range(0, len(names), 8) for arm in standards
    ]
    png = plots.gallery(
        [artwork[arm][some] for some, arm in lines],
        [names[some] if arm == first else () for some, arm in lines],
        [arm for _, arm in lines],
    )
    colors = [
        [
            "#" + color.tobytes().hex() if solid else "as drawn"
            for color, solid in zip(to_bytes(s.colors), s.solid, strict=True)
        ]
        for s in standards.values()
    ]
    return [
        Figure(name, "The signs of each standard.", png),
        Table(["Class", *standards], list(zip(names, *colors, strict=True))),
        "The search is free to choose any colour, also one that people read poorly.",
    ]


def pictogram_search(standard: Standard, pool: Pool, rounds: Sequence[Round]) -> bytes:
    """The paper's Figure 5, with each alternative's score."""
    rows, titles = [], []
    for label, before, scores, choice in rounds:
        options = [standard, *(standard.with_pictogram(label, d, (0, 0, 0)) for d in pool[label])]
        rows.append([option.artwork()[label] for option in options])
        taken = 0 if choice is None else choice + 1
        titles.append(
            [f"{s:.1%}{', chosen' * (i == taken)}" for i, s in enumerate([before, *scores])]
        )
    return plots.gallery(rows, titles, inches=1.1)
