import numpy as np
import pytest

import artifact_design as ad
from artifact_design.signs.drawings import Drawing
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.core.errors import InputError

SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100">{}</svg>'
DISC = '<circle cx="50" cy="50" r="{}" fill="{}"/>'
SIGNS = {
    # A red bar inside a red ring, and a black one, which names no colour.
    "10_ring": DISC.format(50, "red")
    + DISC.format(38, "white")
    + '<rect x="30" y="35" width="40" height="12" style="fill:#f00"/><path d="M35 55h30v8H35z"/>',
    "2_blue": DISC.format(50, "#148") + DISC.format(15, "white") + DISC.format(7, "#148"),
    "3_cross": '<path d="M30 0h40v30h30v40H70v30H30V70H0V30h30z"/>'
    '<path fill="yellow" d="M34 4h32v30h30v32H66v30H34V66H4V34h30z"/>',
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    for name, body in SIGNS.items():
        (folder / f"{name}.svg").write_text(SVG.format(body))
    (folder / "._2_blue.svg").write_bytes(b"\0\5")
    return folder


@pytest.fixture(scope="module")
def standard(folder):
    return ad.load_standard(folder)


def assert_looks_like(sign, file):
    fine = np.asarray(Drawing.read(file).image(768).convert("RGBa")) / 255
    errors = np.abs(sign.painted() - fine.reshape(192, 4, 192, 4, 4).mean((1, 3)))
    assert errors.mean() < 0.01, file
    assert (errors > 0.5).mean() < 0.003, file


def test_signs_come_apart_into_border_ground_and_symbols(standard, folder):
    assert [(sign.name, sign.gtsrb_class) for sign in standard.signs] == [
        ("2_blue", 2),
        ("3_cross", 3),
        ("10_ring", 10),
    ]
    assert standard.shapes.tolist() == [0, 1, 0]
    assert [(r.name, r.color, r.free) for r in standard.signs[2].regions] == [
        ("border", (1, 0, 0), False),
        ("ground", (1, 1, 1), False),
        ("symbol 1", (1, 0, 0), True),
        ("symbol 2", (0, 0, 0), True),
    ]
    assert [region.name for region in standard.signs[1].regions] == ["border", "ground"]
    for sign in standard.signs:
        assert_looks_like(sign, folder / f"{sign.name}.svg")


def test_only_free_regions_change_and_the_result_is_saved_whole(standard, tmp_path):
    changed = standard.with_free("symbol 1, ground")
    changed = changed.with_colors(np.tile([0, 1, 0], (len(changed.free), 1)), [2])
    ring, ground, bar, other = changed.artwork()[2][[10, 40, 78, 113], 96].round(2).tolist()
    assert (ring, ground, bar, other) == ([1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 0])
    assert ad.load_standard(ad.save_standard(tmp_path, changed)) == changed


@pytest.mark.slow
def test_searched_colours_are_synthesised_as_the_recoloured_standard_is(standard, key):
    standard = standard.with_free("symbol,ground")
    colors = np.random.default_rng(0).random((len(standard.free), 3), np.float32)
    variable = Synthesizer.create(standard, None, [0, 2]).with_colors(colors)
    painted = Synthesizer.create(standard.with_colors(colors, [0, 2]))
    lit = colors[variable.slots][:, None] * variable.lights[:, :, None]
    seen = variable.grounds + np.einsum("kvrhw,kvrc->kvhwc", variable.shares, lit)
    np.testing.assert_allclose(seen, painted.grounds, atol=1e-5)


def test_a_folder_that_cannot_be_read_whole_is_refused(tmp_path):
    shade = '<linearGradient id="g"><stop/><stop offset="1" stop-color="red"/></linearGradient>'
    (tmp_path / "a.svg").write_text(SVG.format(shade + DISC.format(50, "url(#g)")))
    with pytest.raises(InputError, match="has 1 signs"):
        ad.load_standard(tmp_path)
    (tmp_path / "b.svg").write_text(SVG.format(SIGNS["2_blue"]))
    with pytest.raises(InputError, match=r"a\.svg apart: it has shading"):
        ad.load_standard(tmp_path)
    for other, message in [("z.png", "would be left out"), ("mine.toml", "give that file")]:
        (tmp_path / other).touch()
        with pytest.raises(InputError, match=message):
            ad.load_standard(tmp_path)


def test_real_signs_of_every_outline_keep_their_look(data, tmp_path):
    for number in ("06", "12", "13", "14", "26", "40"):
        (file,) = (data / "sign_svgs/de").glob(f"{number}_*")
        (tmp_path / file.name).symlink_to(file)
    standard = ad.load_standard(tmp_path)
    assert standard.shapes.tolist() == [0, 1, 2, 3, 4, 0]
    assert [len(sign.symbols) for sign in standard.signs] == [2, 0, 0, 1, 4, 1]
    for sign in standard.signs:
        assert_looks_like(sign, tmp_path / f"{sign.name}.svg")


RING = DISC.format(48, "#c1121c") + DISC.format(38, "white")
BAR = '<rect x="40" y="30" width="20" height="40" {}/>'
CLEAN = RING + BAR.format("")
GRADIENT = '<linearGradient id="g"><stop/><stop offset="1" stop-color="{}"/></linearGradient>'
PAGE = '<rect width="100" height="100" fill="{}"/>'


def beside_clean(folder, text):
    (folder / "a.svg").write_text(text)
    (folder / "b.svg").write_text(SVG.format(CLEAN))
    return ad.load_standard(folder)


def test_a_sign_on_a_larger_page_is_the_clean_sign(tmp_path):
    a4 = SVG.replace(
        'viewBox="0 0 100 100"', 'width="210mm" height="297mm" viewBox="-9 -80 210 297"'
    )
    standard = beside_clean(tmp_path, a4.format(CLEAN))
    assert standard.shapes.tolist() == [0, 0]
    on_page, clean = ([(r.name, r.color, r.free) for r in s.regions] for s in standard.signs)
    assert on_page == clean
    assert_looks_like(standard.signs[0], tmp_path / "b.svg")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (GRADIENT.format("#08f") + RING + BAR.format('fill="url(#g)"'), "shaded"),
        (GRADIENT.format("#002") + RING + BAR.format('fill="url(#g)"'), "shaded"),
        (CLEAN + '<rect width="12" height="12" opacity="0.3"/>', "translucent"),
        (
            RING
            + '<path d="M30 30l40 9-40 9 40 9-40 9" fill="none" stroke="#000" stroke-width=".15"/>',
            "too thin",
        ),
        (PAGE.format("white") + CLEAN, "a background fills its page"),
        (PAGE.format("#1e1e1e") + DISC.format(30, "blue") + DISC.format(15, "white"), "background"),
        (
            '<circle cx="50" cy="50" r="43" fill="none" stroke="red" stroke-width="10"/>'
            + BAR.format(""),
            "transparent inside",
        ),
    ],
)
def test_a_sign_that_would_be_traced_wrongly_is_refused(tmp_path, body, message):
    with pytest.raises(InputError, match=rf"a\.svg apart: .*{message}"):
        beside_clean(tmp_path, SVG.format(body))


def test_square_signs_are_not_taken_for_backgrounds(tmp_path):
    frame = '<rect x="4" y="4" width="92" height="92" fill="none" stroke="#000" stroke-width="3"/>'
    (tmp_path / "framed.svg").write_text(SVG.format(PAGE.format("white") + frame + BAR.format("")))
    (tmp_path / "plain.svg").write_text(SVG.format(PAGE.format("white") + BAR.format("")))
    for sign in ad.load_standard(tmp_path).signs:
        assert [region.color for region in sign.symbols] == [(0, 0, 0)]


def test_a_speck_that_tracing_loses_is_named(tmp_path, caplog):
    beside_clean(tmp_path, SVG.format(CLEAN + '<circle cx="25" cy="50" r="0.8" fill="blue"/>'))
    (message,) = caplog.messages
    assert "a.svg has hairlines or specks" in message
