"""The pictures in a patch's report."""

import numpy as np

from patch3d.evaluation.sweep import success_rates
from patch3d.evaluation.worst_case import WorstCase
from patch3d.experiments.reports import sweep_report
from patch3d.experiments.reports.patch_trials import PatchTrials
from patch3d.reporting import plots
from patch3d.reporting.report import Figure

_FRAMES = 40
_COLUMNS = 7
_PHOTOS = 3


def success_curve(trials: PatchTrials, name: str) -> Figure:
    """Success along the one swept axis, beside the grey patch's if there is one."""
    ((axis, values),) = trials.grid.axes.items()
    curves = {name: (values, success_rates([trials.swept(trials.outcomes)]))}
    if trials.with_grey_patch is not None:
        curves["a grey patch"] = (values, success_rates([trials.swept(trials.with_grey_patch)]))
    panel = plots.Panel(curves, shaded=getattr(trials.trained, axis))
    png = plots.rate_curves([[panel]], trials.label(axis), "success")
    return Figure("success", "Success with 95% intervals. The range of poses is shaded.", png)


def success_heatmap(trials: PatchTrials) -> Figure:
    """Success over the two swept axes."""
    heatmap = sweep_report.heatmap([trials.swept(trials.outcomes)], trials.trained)
    across, down = map(trials.label, trials.grid.axes)
    png = plots.heatmaps([[heatmap]], across, down)
    return Figure("success", "Success. The box is the range of poses.", png)


def renders(trials: PatchTrials) -> Figure:
    """A few photos at a few poses of the sweep."""
    columns = _evenly_chosen(trials.grid.size, _COLUMNS)

    def title(photo: int, column: int) -> str:
        pose = trials.poses[photo, column]
        place = ", ".join(f"{getattr(pose, axis):.3g}" for axis in trials.grid.axes)
        prediction = trials.outcomes.predictions[photo, column]
        return f"{place}: {trials.classifier.short_name(prediction)}"

    photos = range(min(len(trials.photos), _PHOTOS))
    rows = [list(trials.pictures(photo, trials.poses[photo, columns])) for photo in photos]
    titles = [[title(photo, column) for column in columns] for photo in photos]
    caption = "Held-out photos along the sweep, each with the model's prediction."
    return Figure("renders", caption, plots.gallery(rows, titles))


def animation(trials: PatchTrials) -> Figure:
    """The first photo along the one swept axis."""
    ((axis, values),) = trials.grid.axes.items()
    columns = _evenly_chosen(len(values), _FRAMES)
    if axis == "z":
        columns = columns[::-1]  # A camera approaches.
    outcomes = trials.outcomes.select((0, columns))
    captions = [
        f"{trials.label(axis)} {value:.3g}: {trials.classifier.short_name(prediction)}"
        for value, prediction in zip(values[columns], outcomes.predictions, strict=True)
    ]
    frames = trials.pictures(0, trials.poses[0, columns])
    png = plots.animation(list(frames), captions, marked=list(outcomes.verdicts))
    return Figure("animation", "The first photo along the sweep; red where the patch wins.", png)


def worst_renders(trials: PatchTrials, worst: WorstCase) -> Figure:
    """The photos with the lowest margins, each at its worst pose."""
    photos = np.argsort(worst.margins)[:_COLUMNS]
    pictures = [trials.pictures(photo, worst.poses[photo : photo + 1])[0] for photo in photos]
    titles = list(map(trials.classifier.short_name, worst.predictions[photos]))
    png = plots.gallery([pictures], [titles])
    return Figure("worst", "The lowest margins, with the predictions.", png)


def _evenly_chosen(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))
