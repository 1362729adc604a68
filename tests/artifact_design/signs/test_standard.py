import base64
import csv
import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import artifact_design as ad
from artifact_design.signs.drawings import Drawing
from artifact_design.signs.lettering import built_in_font
from patch3d.core.errors import InputError

SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 10 10">{}</svg>'
NESTED = base64.b64encode(SVG.format('<image href="dot.png"/>').encode()).decode()
TOML = """
[[signs]]
name = "left"
blank = "blank.svg"
pictogram = "left.svg"

[[signs]]
name = "dot"
blank = "blank.svg"
pictogram = "dot.png"
color = "#0000ff"
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "blank.svg").write_text(SVG.format('<rect width="10" height="10" fill="#ff0"/>'))
    (tmp_path / "left.svg").write_text(SVG.format('<rect width="5" height="10" fill="red"/>'))
    dot = Image.new("RGBA", (30, 30))
    dot.paste("black", (10, 10, 20, 20))
    dot.save(tmp_path / "dot.png")
    (tmp_path / "mine.toml").write_text(TOML)
    return tmp_path / "mine.toml"


def test_svg_and_png_drawings_are_composed_in_their_colours(file):
    standard = ad.load_standard(file)
    left, dot = np.asarray(standard.artwork())
    got = [left[96, 20], left[96, 170], dot[96, 96], dot[5, 5]]
    np.testing.assert_allclose(got, [[1, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 0]], atol=1e-6)
    np.testing.assert_allclose(standard.colors, [[1, 0, 0], [0, 0, 1]])


def test_a_built_in_blank_needs_no_file(file):
    file.write_text(TOML.replace("blank.svg", "Triangle"))
    assert ad.load_standard(file).signs[0].blank == ad.load_standard().signs[6].blank


def test_a_windows_file_gives_the_same_standard(file):
    clean = ad.load_standard(file)
    file.write_bytes(
        b"\xef\xbb\xbf" + TOML.replace("\n", "\r\n").replace('"left.svg"', "'.\\left.svg'").encode()
    )
    np.testing.assert_array_equal(ad.load_standard(file).artwork(), clean.artwork())


def test_a_saved_standard_loads_exactly_after_it_is_moved(tmp_path):
    standard = ad.load_standard("gtsrb7").with_colors(np.random.default_rng(0).random((7, 3)))
    ad.save_standard(tmp_path / "a", standard)
    loaded = ad.load_standard((tmp_path / "a").rename(tmp_path / "b"))
    np.testing.assert_array_equal(loaded.artwork(), standard.artwork())
    assert loaded.shapes.tolist() == [0, 0, 0, 1, 1, 1, 1]
    assert [sign.gtsrb_class for sign in loaded.signs] == [9, 10, 16, 23, 25, 28, 29]


def test_the_saved_artwork_and_colour_table_show_the_standard(file, tmp_path):
    file.write_text(TOML.replace('"dot"', '"=<dot>"'))
    standard = ad.load_standard(file).with_colors([[0.2, 0.6, 0.4], [0, 0, 1]])
    ad.save_standard(tmp_path / "out", standard)
    rows = list(csv.DictReader((tmp_path / "out/colors.csv").read_text().splitlines()))
    assert [(row["name"], row["color"]) for row in rows] == [
        ("left", "#339966"),
        ("'=<dot>", "#0000ff"),
    ]
    for row, expected in zip(rows, standard.artwork(), strict=True):
        drawn = Drawing.read(tmp_path / "out" / row["artwork"]).pixels[..., :3]
        flat = ndimage.morphological_gradient(expected, (9, 9, 1)).max(-1) == 0  # Filters differ.
        np.testing.assert_allclose(drawn[flat], expected[flat], atol=0.005)
        assert len(np.unique(expected[flat], axis=0)) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("color =", "colour =", "did you mean 'color'"),
        ('"#0000ff"', "[0, 0, 255]", r"three numbers in \[0, 1\]"),
        ('"dot"', '"left"', "two signs have name = 'left'"),
        ("#0000ff", "#00f8", "give an opaque one"),
        ("#0000ff", "bleu", "give a name"),
        ('"dot"', "3", "type str"),
        ('pictogram = "left.svg"', "", "sign 1 has no 'pictogram'"),
        ("left.svg", "none.svg", r"none\.svg"),
        ("left.svg", "../left.svg", "outside the standard's folder"),
        ("left.svg", "blank.svg", "transparent background"),
        ("\n[[signs]]", "format_version = 2\n[[signs]]", "this release reads 1"),
        ('"left"', '"left"\nfree = ["grond"]', "no region 'grond'"),
        ('"left"', '"left"\ntext = "A"', "give it a font"),
        ('"left"', '"left"\nregions = [{ name = "symbol", drawing = "left.svg" }]', "its own name"),
        ('pictogram = "left.svg"', 'font = "DejaVuSan"', "did you mean 'DejaVuSans'"),
        ('pictogram = "left.svg"', 'font = "../a.ttf"', "outside the standard's folder"),
        ('pictogram = "left.svg"', 'font = "a.ttf"', "cannot read the font"),
        ('pictogram = "left.svg"', 'font = "cmr10"\ntext = "\\u4eac"', "cannot write"),
        ('"left"', "left", r"mine\.toml.*line 3"),
    ],
)
def test_a_faulty_file_names_its_cause(file, old, new, message):
    file.write_text(TOML.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        ad.load_standard(file)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<image href="dot.png" width="9" height="9"/>', "refers to 'dot.png'"),
        (f'<image href="data:image/svg+xml;base64,{NESTED}"/>', "refers to 'dot.png'"),
        ("<text>A</text>", "convert it to paths"),
        ("", "empty"),
        ("<rect", "left.svg"),
    ],
)
def test_a_drawing_cannot_depend_on_anything_outside_it(file, body, message):
    file.with_name("left.svg").write_text(SVG.format(body))
    with pytest.raises(InputError, match=message):
        ad.load_standard(file)


def test_plates_show_each_character_upright_with_ink_and_ground_free():
    plates = ad.load_standard("plates")
    assert "".join(plates.class_names) == "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    assert plates.free_colors.tolist() == [[1, 1, 1], [0, 0, 0]] * 36
    font = ImageFont.truetype(built_in_font("DejaVuSansMono-Bold"), 0.6 * 192 / 0.729)
    for name, drawn in zip(plates.class_names, plates.artwork()[..., 0] < 0.5, strict=True):
        page = Image.new("1", (300, 300))
        ImageDraw.Draw(page).text((50, 50), name, 1, font)
        ours = Image.fromarray(drawn)
        ours = ours.crop(ours.getbbox())
        theirs = page.crop(page.getbbox()).resize(ours.size)
        assert np.mean(np.array(ours) == np.array(theirs)) > 0.93, name
    two = ad.Standard("two", plates.signs[10:12])
    assert [len(set(fonts)) for fonts in ad.load_pool(two, "fonts").values()] == [5, 5]


@pytest.mark.parametrize("blank", ["round", "triangle"])
def test_lettering_lies_on_the_white_field_and_fills_it(file, blank):
    signs = "".join(f'[[signs]]\nname = "{name}"\n' for name in ("30", "120"))
    file.write_text(f'[every_sign]\nblank = "{blank}"\nfont = "DejaVuSans"\n{signs}')
    for sign in ad.load_standard(file).signs:
        ink = sign.symbols[0].drawing.pixels[..., 3] > 0.1
        white = sign.blank.pixels.min(-1) > 0.99
        assert white[ndimage.binary_dilation(ink, iterations=2)].all()
        assert not white[ndimage.binary_dilation(ink, iterations=12)].all()


@pytest.mark.parametrize(
    ("blank", "message"),
    [
        ('<circle cx="5" cy="5" r="2"/>', "spans only 40% of its page"),
        ('<circle cx="5" cy="5" r="4" fill="none" stroke="red"/>', "transparent inside"),
    ],
)
def test_a_blank_that_is_lost_on_its_page_or_hollow_is_refused(file, blank, message):
    file.with_name("blank.svg").write_text(SVG.format(blank))
    file.with_name("left.svg").write_text(SVG.format('<circle cx="5" cy="5" r="1"/>'))
    with pytest.raises(InputError, match=rf"sign 1, on blank\.svg: .*{message}"):
        ad.load_standard(file)


def test_a_saved_drawing_stays_as_its_model_learnt_it_until_it_is_replaced(file, tmp_path):
    figma = SVG.format(
        '<rect width="{}" height="10" style="fill:red;fill:color(display-p3 1 0 0)"/>'
    )
    left, dot = ad.load_standard(file).signs
    black = ad.Region("symbol", Drawing("figma.svg", figma.format(5).encode()))
    learnt = ad.Standard("learnt", (dataclasses.replace(left, regions=(black,)), dot))
    saved = ad.save_standard(tmp_path / "saved", learnt)
    assert ad.load_standard(saved).sha256 == learnt.sha256
    assert learnt.colors[0].tolist() == [0, 0, 0]
    saved.with_name("figma.svg").write_text(figma.format(6))
    assert ad.load_standard(saved).colors[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["standard.toml", "left.svg", "dot.png"])
@pytest.mark.parametrize("kept_bytes", [None, 0, 45])
def test_a_damaged_saved_standard_is_refused_with_the_remedy(file, tmp_path, name, kept_bytes):
    damaged = ad.save_standard(tmp_path / "saved", ad.load_standard(file)).with_name(name)
    damaged.write_bytes(damaged.read_bytes()[:kept_bytes])
    if kept_bytes is None:
        damaged.unlink()
    with pytest.raises(InputError, match=f"{name}.*restore it from a copy"):
        ad.load_standard(tmp_path / "saved")


def test_a_models_standard_is_refused_wherever_it_is_cut(tmp_path):
    standard = ad.Standard("three", ad.load_standard().signs[:3]).with_colors(np.eye(3))
    saved = ad.save_standard(tmp_path, standard)
    saved.with_name("scenes.safetensors").touch()
    assert ad.load_standard(saved) == standard
    lines = saved.read_text().splitlines(keepends=True)
    for count in range(len(lines) - 18, len(lines)):
        saved.write_text("".join(lines[:count]))
        with pytest.raises(InputError, match="restore it from a copy"):
            ad.load_standard(saved)
