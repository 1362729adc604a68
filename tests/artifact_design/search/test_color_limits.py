import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import color as skimage_color

import artifact_design as ad
from artifact_design.search import color_vision
from artifact_design.search.constraints import Constraints
from artifact_design.search.grounds import grounds, least_contrast
from artifact_design.signs.drawings import Drawing

pytestmark = pytest.mark.usefixtures("quick_compiling")

COLORS = np.random.default_rng(0).random((200, 3))
descend = jax.jit(Constraints.descend)


@pytest.fixture(scope="module")
def plates():
    return ad.Standard("three", ad.load_standard("plates").signs[:3])


def constraints(standard, **limits):
    return Constraints.create(standard, ad.ColorLimits(**limits), range(len(standard.signs)))


def test_contrast_has_wcags_values():
    greys = np.array([0x00, 0x76, 0x94, 0x95])[:, None] * np.ones(3) / 255
    ratios = color_vision.contrast(greys, np.ones(3))
    np.testing.assert_allclose(ratios.T, [[21, 4.54, 3.03, 2.995]] * 4, atol=0.005)
    assert color_vision.contrast(np.eye(3), np.ones(3))[:, 0] == pytest.approx(
        [4, 1.37, 8.59], abs=0.01
    )


def test_simulated_vision_matches_colorspacious():
    convert = pytest.importorskip("colorspacious").cspace_convert
    for index, kind in enumerate(["protanomaly", "deuteranomaly", "tritanomaly"], start=1):
        space = {"name": "sRGB1+CVD", "cvd_type": kind, "severity": 100}
        expected = convert(COLORS, space, "sRGB1").clip(0, 1)
        np.testing.assert_allclose(color_vision.simulated(COLORS)[:, index], expected, atol=1e-4)


def test_difference_matches_scikit_image():
    expected = skimage_color.deltaE_cie76(*map(skimage_color.rgb2lab, (COLORS, COLORS[::-1])))
    np.testing.assert_allclose(color_vision.difference(COLORS, COLORS[::-1]), expected, atol=0.05)


def test_a_regions_ground_is_what_shows_around_it(plates):
    assert list(grounds(ad.load_standard().signs[0])) == [(0, -1, (1, 1, 1))]
    assert list(grounds(plates.signs[0])) == [(1, 0, (1, 1, 1))]  # The ground hides the blank.


@pytest.mark.slow
@given(seed=st.integers(0, 999), floor=st.sampled_from([1.5, 3, 7, 20]), near=st.booleans())
def test_no_start_or_step_leaves_the_limits_even_in_eight_bits(plates, seed, floor, near):
    limits = constraints(plates, min_contrast=floor, max_difference=40 if near else 1000)
    rng = np.random.default_rng(seed)
    colors = limits.nearest(rng.random((6, 3), np.float32))
    for _ in range(6):
        exported = np.round(255 * np.asarray(colors)) / 255
        assert color_vision.contrast(exported[::2], exported[1::2]).min() >= floor - 1e-4
        assert not near or color_vision.difference(colors, plates.free_colors).max() <= 40.001
        _, colors = descend(limits, colors, rng.standard_normal((6, 3), np.float32), 0.2)


def test_a_step_follows_the_sign_until_it_meets_the_floor_and_then_slides_along_it():
    limits, colors = constraints(ad.load_standard()), np.full((7, 3), 0.1, np.float32)
    to_yellow = np.tile(np.float32([-1, -1, 1]), (7, 1))
    np.testing.assert_array_equal(limits.nearest(colors), colors)
    np.testing.assert_allclose(descend(limits, colors, to_yellow, 0.05)[1][0], [0.15, 0.15, 0.05])
    for _ in range(60):
        _, colors = descend(limits, colors, to_yellow, 0.05)
    assert color_vision.contrast(colors[0], np.ones(3)).min() == pytest.approx(3, abs=0.15)
    lattice = np.indices((41, 41, 1)).reshape(3, -1).T / 40
    best = lattice[color_vision.contrast(lattice, np.ones(3)).min(1) >= 3].sum(1).max()
    assert colors[0].sum() > best - 0.06


def test_with_inks_only_the_legible_ones_are_used():
    limits = constraints(ad.load_standard(), inks="yellow,000080,c1121c")
    aims = np.tile(np.float32([0, 0, 0.5]), (7, 1))
    seen = set()
    for _ in range(12):
        aims, colors = descend(limits, aims, np.tile(np.float32([-1, -1, 1]), (7, 1)), 0.1)
        seen.add(tuple(np.round(255 * colors[0]).tolist()))
    assert seen == {(0, 0, 0x80), (0xC1, 0x12, 0x1C)}


def test_limits_that_nothing_meets_are_refused():
    with pytest.raises(ValueError, match=r"symbol of 'no passing' within .*inks=yellow"):
        constraints(ad.load_standard(), inks="yellow")
    with pytest.raises(ValueError, match="did you mean 'symbol'"):
        ad.load_standard().with_free("symbols")


def drawn_on_white(body, free):
    page = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 10 10">{}</svg>'
    square = Drawing("square.svg", page.format('<rect width="10" height="10"/>').encode())
    symbol = Drawing("symbol.svg", page.format(body).encode())
    regions = (ad.Region("ground", square, (1, 1, 1)), ad.Region("symbol", symbol, free=free))
    return ad.Sign("sign", square, regions)


def test_the_contrast_of_a_region_is_that_of_its_worst_colour():
    assert least_contrast(ad.load_standard().signs[0])[0] == pytest.approx(6.23, abs=0.005)
    black = '<circle cx="4" cy="4" r="3"/>'
    for other, expected in [
        ('<circle cx="8" cy="8" r="1" fill="#767676"/>', 4.54),
        ('<circle cx="8" cy="8" r="1" fill="white"/>', 1),
        ('<circle cx="4" cy="4" r="1" fill="white"/>', 21),  # A hole.
    ]:
        sign = drawn_on_white(black + other, free=True)
        assert least_contrast(sign)[0] == pytest.approx(expected, abs=0.005)


def test_a_free_ground_keeps_its_contrast_with_each_colour_of_a_fixed_symbol():
    body = '<rect x="1" y="1" width="6" height="6"/><circle cx="8" cy="8" r="1" fill="#767676"/>'
    limits = constraints(ad.Standard("one", (drawn_on_white(body, free=False),)))
    (ground,) = limits.nearest(np.full((1, 3), 0.6, np.float32))
    assert color_vision.contrast(np.outer([0, 0x76 / 255], np.ones(3)), ground).min() >= 3
