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
from patch3d.data.photos import Photos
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
_MOST_LARGE_SIGNS = 16  # A standard with more is drawn smaller, in longer rows.


def metrics(standard: Standard) -> dict[str, Any]:
    """Returns a standard's entries in `results.json`: its colours, and their least contrast."""
    return {
        "colors": standard.colors.tolist(),
        "regions": [
            {region.name: region.mean_color for region in sign.regions} for sign in standard.signs
        ],
        "least_contrast": _least_contrasts(standard),
    }


def signs(name: str, standards: Mapping[str, Standard]) -> list[Block]:
    """Shows the artwork of each standard, its free regions' colours, and their contrast.

    Args:
        name: The name of the figure's file.
        standards: Designs with the same classes, by their names in the report.
    """
    class_names = next(iter(standards.values())).class_names
    artwork = {design: standard.artwork() for design, standard in standards.items()}
    colors = [_free_colors(standard) for standard in standards.values()]
    contrasts = [
        [design, *(f"{ratio:.2f}" for ratio in _least_contrasts(standard).values())]
        for design, standard in standards.items()
    ]
    return [
        Figure(name, "The signs of each standard.", _gallery(artwork, class_names)),
        Table(["Class", *standards], list(zip(class_names, *colors, strict=True))),
        "The lowest contrast between any colour of a free region and its ground. "
        "WCAG asks for 3 in graphics.",
        Table(["Standard", *VISIONS], contrasts),
    ]


def visions(name: str, standard: Standard) -> list[Block]:
    """Shows an optimised standard as people with each kind of colour vision see it."""
    by_vision = np.moveaxis(jax.jit(simulated)(standard.artwork()), -2, 0)
    png = _gallery(dict(zip(VISIONS, np.asarray(by_vision), strict=True)), standard.class_names)
    return [Figure(name, "The optimised signs under each kind of vision, as simulated.", png)]


def pictogram_search(standard: Standard, pool: Pool, rounds: Sequence[Round]) -> bytes:
    """Draws the design paper's Figure 5 as a PNG, with each alternative's score."""
    rows = []
    titles = []
    for label, score_before, scores, choice in rounds:
        alternatives = [standard.with_pictogram(label, drawing) for drawing in pool[label]]
        rows.append([option.artwork()[label] for option in [standard, *alternatives]])
        row_titles = [f"{score:.1%}" for score in [score_before, *scores]]
        chosen_column = 0 if choice is None else choice + 1
        row_titles[chosen_column] += ", chosen"
        titles.append(row_titles)
    return plots.gallery(rows, titles, inches=1.1)


def photo_records(photos: Photos, predictions: Mapping[str, np.ndarray]) -> Table:
    """Lists real photos with their labels, and with a named column for each model's predictions."""
    files = map(str, photos.files)
    rows = zip(files, np.asarray(photos.labels), *predictions.values(), strict=True)
    return Table(["file", "label", *predictions], list(rows))


def _free_colors(standard: Standard) -> list[str]:
    return [
        ", ".join(color_name(region) for region in sign.regions if region.free)
        for sign in standard.signs
    ]


def _least_contrasts(standard: Standard) -> dict[str, float]:
    """By kind of vision, the lowest contrast of any sign that has a free region on a ground."""
    by_sign = [ratios for ratios in map(least_contrast, standard.signs) if ratios is not None]
    if not by_sign:
        return {}
    return dict(zip(VISIONS, np.min(by_sign, axis=0).tolist(), strict=True))


def _gallery(artwork: Mapping[str, np.ndarray], class_names: Sequence[str]) -> bytes:
    """Draws a row for each version of the signs, and repeats that for each few classes."""
    is_large = len(class_names) <= _MOST_LARGE_SIGNS
    row_length = 8 if is_large else 12
    rows = []
    titles = []
    row_names = []
    for start in range(0, len(class_names), row_length):
        classes = slice(start, start + row_length)
        for index, (version, pictures) in enumerate(artwork.items()):
            rows.append(list(pictures[classes]))
            titles.append(class_names[classes] if index == 0 else ())
            row_names.append(version)
    return plots.gallery(rows, titles, row_names, inches=1.2 if is_large else 0.9)
