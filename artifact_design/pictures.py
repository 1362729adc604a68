"""How standards and the results of attacks and searches show in a notebook."""

import numpy as np

from artifact_design.evaluation.result import AttackResult
from artifact_design.search.api import ColorResult
from artifact_design.search.pictograms import PictogramResult
from artifact_design.signs.standard import Standard
from patch3d.reporting import plots
from patch3d.reporting.notebook import picture_of

_ROW_LENGTH = 8


@picture_of(Standard)
def _standard(standard: Standard) -> bytes:
    artwork = standard.artwork()
    rows = [np.s_[start : start + _ROW_LENGTH] for start in range(0, len(artwork), _ROW_LENGTH)]
    titles = [standard.class_names[row] for row in rows]
    return plots.gallery([list(artwork[row]) for row in rows], titles)


@picture_of(ColorResult, PictogramResult)
def _search_result(result: ColorResult | PictogramResult) -> bytes | None:
    return _standard(result.standard)


@picture_of(AttackResult)
def _attack_result(result: AttackResult) -> bytes:
    """One row of images, with the broken ones first."""
    shown = np.argsort(result.broken_by == "", kind="stable")[:_ROW_LENGTH]
    titles = [
        result.broken_by[image] or ("robust" if result.robust[image] else "already wrong")
        for image in shown
    ]
    heading = f"{result.robust.sum()} of {result.robust.size} robust"
    if result.caveats:
        heading += ", unreliable"
    return plots.gallery([list(result.adversarial[shown])], [titles], heading=heading)
