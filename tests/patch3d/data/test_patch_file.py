import numpy as np
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import patch3d
from patch3d.data.patch_file import outline

PATCH = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


@given(st.floats(10, 90), st.sampled_from([72, 96, 150, 300, 254.5]))
def test_a_printed_png_has_its_true_size_and_every_texel_unchanged(tmp_path, side_mm, dpi):
    patch3d.export_patch(tmp_path / "a.png", PATCH / 255, side_mm, dpi)
    with Image.open(tmp_path / "a.png") as image:
        assert abs(image.width - side_mm / 25.4 * image.info["dpi"][0]) < 1
        centres = ((np.arange(8) + 0.5) * image.width / 8).astype(int)
        np.testing.assert_array_equal(np.asarray(image)[np.ix_(centres, centres)], PATCH)


def test_a_printed_pdf_has_its_true_size_and_is_lossless(tmp_path):
    patch3d.export_patch(tmp_path / "a.pdf", PATCH, side_mm=127)
    (page,) = pypdfium2.PdfDocument(tmp_path / "a.pdf")
    assert page.get_size() == (360, 360)
    np.testing.assert_array_equal(
        np.asarray(page.render().to_pil().convert("RGB"))[22::45, 22::45], PATCH
    )


def test_an_oblong_patch_keeps_its_shape(tmp_path):
    Image.new("RGB", (2048, 1024), "red").save(tmp_path / "a.png")
    patch = patch3d.load_patch(tmp_path / "a.png")
    assert patch.shape == (512, 512, 4)
    assert (patch[128:384] == [1, 0, 0, 1]).all()
    assert patch[..., 3].mean() == 0.5


@pytest.mark.parametrize(("ground", "ink"), [("black", "white"), ((0, 0, 0, 0), "black")])
def test_an_outline_is_white_on_black_or_anything_on_clear(tmp_path, ground, ink):
    image = Image.new("RGBA", (40, 40), ground)
    image.paste(ink, (0, 0, 20, 40))
    image.save(tmp_path / "a.png")
    assert outline(str(tmp_path / "a.png"), 2).tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("name", "side_mm", "message"), [("a.jpg", 10, ".png or .pdf"), ("a.png", 9000, "give a dpi")]
)
def test_a_lossy_or_huge_export_is_refused(tmp_path, name, side_mm, message):
    with pytest.raises(ValueError, match=message):
        patch3d.export_patch(tmp_path / name, PATCH, side_mm)
    assert not list(tmp_path.iterdir())
