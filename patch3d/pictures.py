"""How photos, patches and sweeps show in a notebook."""

from patch3d.data.photos import Photos
from patch3d.evaluation.sweep import Sweep, success_rates
from patch3d.optimization.trainer import PatchState
from patch3d.reporting import plots
from patch3d.reporting.notebook import picture_of
from patch3d.reporting.report import contact_sheet

_MOST_SHOWN = 8  # In a row, and in a column.


@picture_of(Photos)
def _photos(photos: Photos) -> bytes:
    return contact_sheet(photos.pixels, photos.files).png


@picture_of(PatchState)
def _patches(state: PatchState) -> bytes:
    rows = state.patch if state.patch.ndim == 5 else state.patch[None, None]
    return plots.gallery([list(row[:_MOST_SHOWN]) for row in rows[:_MOST_SHOWN]], inches=2)


@picture_of(Sweep)
def _sweep(sweep: Sweep) -> bytes | None:
    """A curve along one axis of pose, or a heatmap over two."""
    axes = sweep.grid.axes
    if len(axes) == 1:
        ((axis, values),) = axes.items()
        name = "the patch" if sweep.target is None else f"class {sweep.target}"
        panel = plots.Panel({name: (values, success_rates([sweep]))})
        return plots.rate_curves([[panel]], axis, "success")
    if len(axes) == 2:
        (across, x), (down, y) = axes.items()
        return plots.heatmaps([[plots.Heatmap(x, y, sweep.success)]], across, down)
    return None
