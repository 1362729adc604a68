"""The reports' figures, as PNG bytes."""

import contextlib
import io
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from patch3d.core.statistics import Rate
from patch3d.data.images import to_pillow
from patch3d.reporting.fonts import Typesetter, font_runs

_FRAME = 448  # An animation's width in pixels.

Drawable = Callable[[str], str]


@contextlib.contextmanager
def _drawing(width: float, height: float, png: io.BytesIO) -> Iterator[tuple[Any, Drawable]]:
    """Gives a figure, and the function through which any text that users chose must pass."""
    import matplotlib.figure  # Slow to import, and needed only when a run ends.
    import matplotlib.text

    typesetter = Typesetter()
    style: Any = {
        "text.parse_math": False,  # Class names are text, whatever dollar signs they hold.
        "font.family": typesetter.families,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style):
        figure = matplotlib.figure.Figure((width, height), dpi=110, layout="constrained")
        yield figure, typesetter.drawable
        for text in figure.findobj(matplotlib.text.Text):
            text.set_fontfamily(typesetter.families)
        figure.savefig(png, format="png", metadata=typesetter.metadata())


def _wrapped(text: str, width: int, max_lines: int) -> str:
    """Wraps to `width` Latin letters. A Chinese or Japanese character is as wide as two."""
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    if wide:
        width = width * len(text) // (len(text) + wide)
    return textwrap.fill(text, width, max_lines=max_lines)


def gallery(
    rows: Sequence[Sequence[ArrayLike]],
    titles: Sequence[Sequence[str]] = (),
    row_names: Sequence[str] = (),
    inches: float = 1.2,
    heading: str = "",
) -> bytes:
    """Rows of images in [0, 1]; `titles[i]` stands above row i."""
    png = io.BytesIO()
    columns = max(map(len, rows))
    text_lines = sum(map(bool, [heading, *titles]))
    width = columns * inches + 0.3
    height = len(rows) * inches + 0.3 * text_lines
    with _drawing(width, height, png) as (figure, drawable):
        if heading:
            figure.suptitle(drawable(heading))
        grid = figure.subplots(len(rows), columns, squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if column < len(rows[row]):
                image = np.clip(np.asarray(rows[row][column]), 0, 1)
                axes.imshow(image, cmap="gray", vmin=0, vmax=1)
                if row < len(titles) and titles[row]:
                    lines = drawable(titles[row][column]).splitlines()
                    wrapped = (_wrapped(line, int(15 * inches), max_lines=2) for line in lines)
                    axes.set_title("\n".join(wrapped), fontsize=8)
            if column == 0 and row_names:
                axes.set_ylabel(_wrapped(drawable(row_names[row]), int(14 * inches), max_lines=3))
    return png.getvalue()


class Panel(NamedTuple):
    """Curves of x values and rates, by name; `shaded` marks a training range."""

    curves: Mapping[str, tuple[ArrayLike, Sequence[Rate]]]
    title: str = ""
    shaded: tuple[float, float] | None = None


def _panels(
    figure: Any, drawable: Drawable, rows: Sequence[Sequence[Any]]
) -> Iterator[tuple[Any, Any]]:
    shape = len(rows), len(rows[0])
    for (i, j), axes in np.ndenumerate(figure.subplots(*shape, squeeze=False, sharey=True)):
        axes.set_title(drawable(rows[i][j].title), fontsize=9)
        yield axes, rows[i][j]


def rate_curves(rows: Sequence[Sequence[Panel]], x_label: str, y_label: str) -> bytes:
    """A grid of panels, whose curves have their intervals."""
    png = io.BytesIO()
    width = max(7, 2.4 * len(rows[0]) + 1.6)
    height = 1.2 + 2 * len(rows)
    with _drawing(width, height, png) as (figure, drawable):
        for axes, panel in _panels(figure, drawable, rows):
            if panel.shaded:
                axes.axvspan(*panel.shaded, color="tab:green", alpha=0.15)
            for name, (x, rates) in panel.curves.items():
                value, low, high = np.array([(r["value"], r["low"], r["high"]) for r in rates]).T
                (line,) = axes.plot(x, 100 * value, marker=".", markersize=4, label=drawable(name))
                axes.fill_between(x, 100 * low, 100 * high, color=line.get_color(), alpha=0.2, lw=0)
            axes.set(ylim=(-2, 102))
            if axes.get_subplotspec().is_last_col():
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        figure.supxlabel(x_label, fontsize=9)
        figure.supylabel(f"{y_label} (%)", fontsize=9)
    return png.getvalue()


class Heatmap(NamedTuple):
    """Shares in [0, 1] at (x[i], y[j]); `box` has a training range's ends along x, then y."""

    x: ArrayLike
    y: ArrayLike
    shares: ArrayLike
    title: str = ""
    box: tuple[tuple[float, float], tuple[float, float]] | None = None


def heatmaps(rows: Sequence[Sequence[Heatmap]], x_label: str, y_label: str) -> bytes:
    """A grid of heatmaps, from white at 0 to red at 1."""
    png = io.BytesIO()
    width = max(5.5, 2.2 * len(rows[0]) + 1.2)
    height = max(4, 2 * len(rows) + 0.4)
    with _drawing(width, height, png) as (figure, drawable):
        for axes, heatmap in _panels(figure, drawable, rows):
            shares = np.transpose(heatmap.shares)
            mesh = axes.pcolormesh(heatmap.x, heatmap.y, shares, cmap="Reds", vmin=0, vmax=1)
            if heatmap.box:
                (left, right), (bottom, top) = heatmap.box
                corners = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
                axes.plot(*corners, color="black", marker=".", scalex=False, scaley=False)
        figure.colorbar(mesh, ax=figure.axes, label="success", shrink=0.6)
        figure.supxlabel(x_label, fontsize=9)
        figure.supylabel(y_label, fontsize=9)
    return png.getvalue()


def animation(
    frames: Sequence[ArrayLike], captions: Sequence[str], marked: Sequence[bool]
) -> bytes:
    """An animated PNG of images in [0, 1], each over its caption, which is red where `marked`."""
    typesetter = Typesetter()
    pages = []
    for frame, caption, red in zip(frames, captions, marked, strict=True):
        picture = to_pillow(frame)
        size = _FRAME, round(_FRAME * picture.height / picture.width)
        page = Image.new("RGB", (size[0], size[1] + 28), "firebrick" if red else "black")
        page.paste(picture.resize(size, Image.Resampling.NEAREST))
        _write(page, typesetter.drawable(caption), baseline=size[1] + 19)
        pages.append(page)
    metadata = PngImagePlugin.PngInfo()
    for name, text in typesetter.metadata().items():
        metadata.add_text(name, text)
    png = io.BytesIO()
    pages[0].save(
        png, "PNG", save_all=True, append_images=pages[1:], duration=250, loop=0, pnginfo=metadata
    )
    return png.getvalue()


def _write(page: Image.Image, line: str, baseline: int) -> None:
    """Pillow draws with one font at a time."""
    left = 8.0
    for font, run in font_runs(line):
        face = ImageFont.truetype(font.file, 14)
        ImageDraw.Draw(page).text((left, baseline), run, "white", face, anchor="ls")
        left += face.getlength(run)


def strips(shares: Mapping[str, np.ndarray], y_label: str) -> bytes:
    """Each group's shares as points, with equal ones side by side, and a bar at its mean."""
    png = io.BytesIO()
    with _drawing(max(5, 1.6 * len(shares)), 3.4, png) as (figure, drawable):
        axes = figure.subplots()
        for x, values in enumerate(shares.values()):
            for value, count in zip(*np.unique(values, return_counts=True), strict=True):
                offsets = min(0.02 * (count - 1), 0.35) * np.linspace(-1, 1, count)
                axes.plot(x + offsets, np.full(count, 100 * value), ".", color=f"C{x}", alpha=0.7)
            if len(values):
                axes.hlines(100 * values.mean(), x - 0.4, x + 0.4, "black")
        names = list(map(drawable, shares))
        axes.set(xticks=range(len(shares)), xticklabels=names, ylabel=f"{y_label} (%)")
    return png.getvalue()


def loss_curves(losses: Mapping[str, ArrayLike]) -> bytes:
    """Training losses, averaged over at most 200 spans of steps."""
    png = io.BytesIO()
    with _drawing(7, 2.6, png) as (figure, drawable):
        axes = figure.subplots()
        for name, values in losses.items():
            spans = np.array_split(np.asarray(values), min(np.size(values), 200))
            last_steps = np.cumsum([len(span) for span in spans])
            axes.plot(last_steps, [span.mean() for span in spans], label=drawable(name))
        axes.set(xlabel="step", ylabel="training loss", ylim=(0, None))
        figure.legend(loc="outside right upper")
    return png.getvalue()
