"""Standards and the pictogram search as report blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from artifact_design.search.color_vision import VISIONS, simulated
from artifact_design.search.grounds import least_contrast
from artifact_design.search.pictograms import Pool, Round
from artifact_design.signs.saving import color_name
from artifact_design.signs.standard import Standard
from patch3d.reporting import plots
from patch3d.reporting.report import Block, Figure, Table

INTERVALS = (
    "All standards are tested in the same held-out scenes with the same augmentations. Images "
    "that share a scene are not independent, so the intervals count scenes, and are wide."
)
POOL_CAPTION = (
    "The classes in the order of the search: the original, then the alternatives, each with "
    "the whole standard's mean robust accuracy on validation images."
)


def metrics(standard: Standard) -> dict[str, Any]:
    return {
        "colors": standard.colors.tolist(),
        "regions": [{r.name: r.mean_color for r in sign.regions} for sign in standard.signs],
        "least_contrast": _least_contrasts(standard),
    }


def _least_contrasts(standard: Standard) -> dict[str, float]:
    found = [each for each in map(least_contrast, standard.signs) if each is not None]
    return dict(zip(VISIONS, np.min(found, 0).tolist(), strict=True)) if found else {}


def _rows(artwork: Mapping[str, np.ndarray], names: Sequence[str]) -> bytes:
    """A row of each kind of artwork, in blocks of a few classes."""
    width = 8 if len(names) <= 16 else 12
    lines = [(np.s_[i : i + width], kind) for i in range(0, len(names), width) for kind in artwork]
    rows = [list(artwork[kind][some]) for some, kind in lines]
    titles = [names[some] if kind == next(iter(artwork)) else () for some, kind in lines]
    return plots.gallery(rows, titles, [kind for _, kind in lines], 1.2 if width == 8 else 0.9)


def signs(name: str, standards: Mapping[str, Standard]) -> list[Block]:
    """A row of artwork for each standard, their free regions' colours, and their contrast."""
    names = next(iter(standards.values())).class_names
    png = _rows({arm: standard.artwork() for arm, standard in standards.items()}, names)
    colors = [
        [", ".join(color_name(r) for r in sign.regions if r.free) for sign in standard.signs]
        for standard in standards.values()
    ]
    contrasts = [
        [arm, *(f"{ratio:.2f}" for ratio in _least_contrasts(standard).values())]
        for arm, standard in standards.items()
    ]
    return [
        Figure(name, "The signs of each standard.", png),
        Table(["Class", *standards], list(zip(names, *colors, strict=True))),
        "The lowest contrast between any colour of a free region and its ground. "
        "WCAG asks for 3 in graphics.",
        Table(["Standard", *VISIONS], contrasts),
    ]


def visions(name: str, standard: Standard) -> list[Block]:
    seen = np.moveaxis(jax.jit(simulated)(standard.artwork()), -2, 0)
    png = _rows(dict(zip(VISIONS, np.asarray(seen), strict=True)), standard.class_names)
    return [Figure(name, "The optimised signs under each kind of vision, as simulated.", png)]


def pictogram_search(standard: Standard, pool: Pool, rounds: Sequence[Round]) -> bytes:
    """The paper's Figure 5, with each alternative's score."""
    rows, titles = [], []
    for label, before, scores, choice in rounds:
        options = [standard, *(standard.with_pictogram(label, d) for d in pool[label])]
        rows.append([option.artwork()[label] for option in options])
        taken = 0 if choice is None else choice + 1
        titles.append(
            [f"{s:.1%}{', chosen' * (i == taken)}" for i, s in enumerate([before, *scores])]
        )
    return plots.gallery(rows, titles, inches=1.1)
