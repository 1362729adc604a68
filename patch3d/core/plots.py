"""The reports' figures, as PNG bytes."""

import contextlib
import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from patch3d.core.statistics import Rate


@contextlib.contextmanager
def _drawing(width: float, height: float, png: io.BytesIO) -> Iterator[Any]:
    import matplotlib.figure  # Slow to import, and needed only when a run ends.

    style: Any = {
        "text.parse_math": False,  # Class names are text, whatever dollar signs they hold.
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style):
        figure = matplotlib.figure.Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(png, format="png")


def gallery(
    rows: Sequence[Sequence[ArrayLike]],
    titles: Sequence[Sequence[str]] = (),
    row_names: Sequence[str] = (),
    inches: float = 1.2,
) -> bytes:
    """Rows of images in [0, 1]; `titles[i]` stands above row i."""
    png, columns = io.BytesIO(), max(map(len, rows))
    with _drawing(
        columns * inches + 0.3, len(rows) * inches + 0.3 * sum(map(bool, titles)), png
    ) as figure:
        for (i, j), axes in np.ndenumerate(figure.subplots(len(rows), columns, squeeze=False)):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if j < len(rows[i]):
                axes.imshow(np.clip(np.asarray(rows[i][j]), 0, 1))
                if i < len(titles) and titles[i]:
                    lines = titles[i][j].splitlines()
                    wrapped = (textwrap.fill(line, int(15 * inches), max_lines=2) for line in lines)
                    axes.set_title("\n".join(wrapped), fontsize=8)
            if j == 0 and row_names:
                axes.set_ylabel(row_names[i])
    return png.getvalue()


def rate_curves(
    curves: Mapping[str, tuple[ArrayLike, Sequence[Rate]]],
    x_label: str,
    y_label: str,
    shaded: tuple[float, float] | None = None,
) -> bytes:
    """Curves of x values and rates, with their intervals; `shaded` marks the training range."""
    png = io.BytesIO()
    with _drawing(7, 3.2, png) as figure:
        axes = figure.subplots()
        if shaded:
            axes.axvspan(*shaded, color="tab:green", alpha=0.15, label="training range")
        for name, (x, rates) in curves.items():
            value, low, high = np.array([(r["value"], r["low"], r["high"]) for r in rates]).T
            (line,) = axes.plot(x, 100 * value, marker=".", label=name)
            axes.fill_between(x, 100 * low, 100 * high, color=line.get_color(), alpha=0.2, lw=0)
        axes.set(xlabel=x_label, ylabel=f"{y_label} (%)", ylim=(-2, 102))
        figure.legend(loc="outside right upper")
    return png.getvalue()


def loss_curves(losses: Mapping[str, ArrayLike]) -> bytes:
    """Training losses, averaged over at most 200 spans of steps."""
    png = io.BytesIO()
    with _drawing(7, 2.6, png) as figure:
        axes = figure.subplots()
        for name, values in losses.items():
            spans = np.array_split(np.asarray(values), min(np.size(values), 200))
            axes.plot(np.cumsum([len(s) for s in spans]), [s.mean() for s in spans], label=name)
        axes.set(xlabel="step", ylabel="training loss", ylim=(0, None))
        figure.legend(loc="outside right upper")
    return png.getvalue()
