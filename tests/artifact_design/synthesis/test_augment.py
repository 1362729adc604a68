import jax
import numpy as np
import pytest
from scipy import ndimage, stats

from artifact_design.synthesis.augment import (
    AUGMENTATIONS,
    blur,
    costly_steps,
    fused,
    geometry,
    plain,
    sample_strengths,
    weather,
)

ALONE = np.eye(15, dtype=np.float32)
NONE, ALL = np.zeros(15, np.float32), np.ones(15, np.float32)
QUIET = np.array([name not in ("speckle", "gaussian_noise") for name in AUGMENTATIONS])
SHAPE = (24, 32, 3)  # Oblong, so that swapped axes show.
WHITE = np.ones((13, 13, 3), np.float32)


def with_gradient(augment):
    """One compiled function for all tests: the image, and the gradient of its sum of squares."""

    def run(key, image, strengths):
        result, pullback = jax.vjp(lambda image: augment(key, image, strengths), image)
        return result, *pullback(2 * result)

    return jax.jit(run)


FUSED, PLAIN = with_gradient(fused.augment), with_gradient(plain.augment)


def alone(name):
    return ALONE[AUGMENTATIONS.index(name)]


def flat(level):
    return np.full(SHAPE, level, np.float32)


@pytest.fixture
def image():
    return np.random.default_rng(0).uniform(0.1, 0.6, SHAPE).astype(np.float32)


@pytest.mark.slow
def test_the_fused_augmentations_equal_the_plain_ones_in_values_and_gradients(key, image):
    mixtures = np.random.default_rng(1).random((8, 15), np.float32) * QUIET
    for index, strengths in enumerate([*ALONE[QUIET], *mixtures, ALL * QUIET]):
        arguments = jax.random.fold_in(key, index), image, strengths
        for result, expected in zip(FUSED(*arguments), PLAIN(*arguments), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4)


@pytest.mark.parametrize("run", [FUSED, PLAIN])
@pytest.mark.parametrize(
    ("strengths", "sigma"),
    [(alone("gaussian_noise"), 0.08), (alone("speckle"), 0.075), (ALL * ~QUIET, 0.10966)],
)
def test_noise_is_normal_and_independent_between_pixels_channels_and_images(
    key, run, strengths, sigma
):
    noisy = np.array([run(each, flat(0.5), strengths)[0] for each in jax.random.split(key, 100)])
    noise = (noisy - 0.5) / sigma
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    for axis in range(4):
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 4 / noise.size**0.5


def test_each_augmentation_changes_the_image_and_none_does_at_strength_zero(key, image):
    assert len(AUGMENTATIONS) == 15
    for strengths in ALONE:
        assert np.abs(FUSED(key, image, strengths)[0] - image).max() > 0.03
    assert np.abs(FUSED(key, image, NONE)[0] - image).max() < 1e-4


def test_skipping_the_steps_that_an_image_does_not_need_changes_nothing(key, image):
    skipping = jax.jit(lambda each: fused.augment(key, image, each, costly_steps(each)))
    for strengths in [*ALONE, ALL]:
        np.testing.assert_allclose(skipping(strengths), FUSED(key, image, strengths)[0], atol=1e-4)


def test_blurs_and_warps_keep_a_flat_image_flat(key):
    warps = ("rotation", "shift_zoom", "perspective")
    for name in (*warps, "motion_blur", "gaussian_blur", "downsample"):
        np.testing.assert_allclose(FUSED(key, flat(0.8), alone(name))[0], 0.8, atol=1e-4)


def test_the_gaussian_blur_is_scipys(key, image):
    expected = ndimage.gaussian_filter(image, 1.5, mode="nearest", radius=4, axes=(0, 1))
    np.testing.assert_allclose(FUSED(key, image, alone("gaussian_blur"))[0], expected, atol=1e-3)


def test_values_and_gradients_are_finite_on_black_grey_and_white(key):
    for level in (0, 0.5, 1):
        for strengths in [*ALONE, NONE, ALL]:
            assert np.isfinite(FUSED(key, flat(level), strengths)).all()


def test_the_one_warp_rotates_shifts_and_zooms_as_dm_pix_does(image):
    square = image[:, :24]
    move = {"zoom": 0.1, "left": 0.07, "up": -0.04}
    change_view = jax.jit(geometry.change_view)
    turned = jax.jit(geometry.rotate)(square, angle_rad=0.3)
    np.testing.assert_allclose(change_view(square, angle_rad=0.3), turned, atol=1e-4)
    moved = jax.jit(geometry.shift_zoom)(image, **move)
    np.testing.assert_allclose(change_view(image, **move), moved, atol=1e-4)


def test_the_geometric_parameters_have_their_documented_senses(image):
    square = image[:, :24]
    turned = jax.jit(geometry.rotate)(square, angle_rad=np.pi / 2)
    np.testing.assert_allclose(turned, np.rot90(square), atol=1e-4)
    moved = jax.jit(geometry.shift_zoom)(image, zoom=0.0, left=2 / 32, up=3 / 24)
    np.testing.assert_allclose(moved[:-3, :-2], image[3:, 2:], atol=1e-4)
    mirrored = jax.jit(geometry.perspective)(image, tilt=0.0, pan=0.0, shear=0.0, squeeze=-2.0)
    np.testing.assert_allclose(mirrored, image[:, ::-1], atol=1e-4)


def test_a_shadow_takes_its_depth_from_its_own_side_only():
    shaded = jax.jit(weather.shadow)(WHITE, depth=0.4, angle_rad=np.pi / 2, offset=0.0)
    np.testing.assert_allclose(shaded[:6], 1)
    np.testing.assert_allclose(shaded[7:], 0.6, atol=1e-6)


def test_motion_smears_a_point_evenly_along_its_direction():
    point = 0 * WHITE
    point[6, 6] = 1
    smeared = np.asarray(jax.jit(blur.motion_blur)(point, reach=3.0, angle_rad=0.0))[..., 0]
    assert np.argwhere(smeared > 1e-6).tolist() == [[6, col] for col in range(3, 10)]
    assert smeared.sum() == pytest.approx(1)
    np.testing.assert_allclose(smeared, smeared[:, ::-1], atol=1e-6)


def test_an_image_gets_its_leading_augmentation_and_up_to_seven_more(key):
    sample = jax.jit(jax.vmap(sample_strengths, (0, None)))
    active = np.asarray(sample(jax.random.split(key, 2000), 4)) > 0
    assert active[:, 4].all()
    assert set(active.sum(1).tolist()) == set(range(1, 9))
