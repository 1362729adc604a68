import numpy as np
import pytest

from patch3d.core.color import parse_color, parse_palette
from patch3d.core.errors import InputError


@pytest.mark.parametrize("text", ["0044cc", " #0044CC", "#04c", "#0044ccff", "rgb(0, 68, 204)"])
def test_a_colour_has_many_spellings(text):
    assert parse_color(text).tolist() == [0, 68 / 255, 204 / 255]


@pytest.mark.parametrize(
    ("text", "message"),
    [("bleu", "not a colour"), ("#0044cc80", "opaque"), ("rgb(300, 0, 0)", "up to 255")],
)
def test_what_cannot_be_printed_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_color(text)


def test_a_palette_has_the_float32_of_every_level():
    palette = parse_palette(",".join(f"{level:02x}0000" for level in range(256)))
    np.testing.assert_array_equal(palette[:, 0], np.arange(256, dtype=np.float32) / 255)
