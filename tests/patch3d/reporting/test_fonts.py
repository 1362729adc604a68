import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from patch3d.reporting import fonts, plots
from patch3d.reporting.report import Figure, Findings, write_report

pytestmark = pytest.mark.filterwarnings("error:Glyph")

BLANK = np.zeros((2, 2, 3))
RATES = [0], [{"value": 0.5, "low": 0.4, "high": 0.6}]
FIGURES = {
    "gallery": lambda text: plots.gallery([[BLANK]], [[text]], [text], heading=text),
    "curves": lambda text: plots.rate_curves([[plots.Panel({text: RATES}, text)]], "x", "y"),
    "heatmaps": lambda text: plots.heatmaps([[plots.Heatmap([0], [0], [[1]], text)]], "x", "y"),
    "strips": lambda text: plots.strips({text: np.ones(1)}, "y"),
    "losses": lambda text: plots.loss_curves({text: [1.0]}),
    "animation": lambda text: plots.animation([BLANK] * 2, [text, "b"], [False] * 2),
}


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


@pytest.fixture(autouse=True)
def no_installed_fonts(monkeypatch):
    def forget():
        for cached in (fonts._font_with, fonts._load, fonts._families):
            cached.cache_clear()

    manager = font_manager.fontManager
    folder = matplotlib.get_data_path()
    shipped = [font for font in manager.ttflist if Path(font.fname).is_relative_to(folder)]
    monkeypatch.setattr(manager, "ttflist", shipped)
    forget()
    yield
    forget()


@pytest.fixture(scope="module")
def font_file(tmp_path_factory):
    """A font of two characters: a tall bar for 猫, and a short one for 犬."""
    glyphs = {}
    for name, height in {".notdef": 1, "cat": 800, "dog": 300}.items():
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in [(0, height), (800, height), (800, 0)]:
            pen.lineTo(corner)
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("猫"): "cat", ord("犬"): "dog"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Two Bars", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    file = tmp_path_factory.mktemp("fonts") / "bars.ttf"
    builder.save(file)
    return file


@pytest.mark.parametrize("kind", FIGURES)
def test_without_a_font_a_figure_shows_a_stand_in_and_carries_the_words(kind):
    png = FIGURES[kind]("é: 一時停止 止まれ")
    assert fonts.read_key(png) == {"[1]": "一時停止 止まれ"}
    np.testing.assert_array_equal(pixels(png), pixels(FIGURES[kind]("é: [1]")))


@pytest.mark.parametrize("kind", FIGURES)
def test_an_installed_font_draws_the_words_themselves(kind, font_file, caplog):
    font_manager.fontManager.addfont(font_file)
    cat, dog = FIGURES[kind]("a 猫"), FIGURES[kind]("a 犬")
    assert fonts.read_key(cat) == {}
    assert not np.array_equal(pixels(cat), pixels(dog))
    assert not caplog.records


def test_the_report_prints_the_key_as_text(tmp_path):
    names = ["<i>猫", "قف", "<i>猫", "caf\udce9.jpg", "Стоп"]
    figure = Figure("f", "Signs.", plots.gallery([[BLANK] * 5], [names]))
    assert figure.stand_ins == {"[1]": "<i>猫", "[2]": "قف", "[3]": "caf?.jpg"}
    write_report(tmp_path, Findings("Title", {}, {}, {"Signs": [figure]}, {}), {})
    assert "<b>[1]</b>&nbsp;<bdi>&lt;i&gt;猫</bdi>" in (tmp_path / "report.html").read_text("utf-8")
