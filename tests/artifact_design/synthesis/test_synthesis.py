from collections import Counter

import dm_pix
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, stats

import artifact_design as ad
from artifact_design.synthesis.augment import AUGMENTATIONS, augment, sample_strengths
from artifact_design.synthesis.synthesizer import Synthesizer

each_alone = jax.jit(jax.vmap(augment, (None, None, 0)))
ALONE = np.eye(15, dtype=np.float32)


@pytest.fixture(scope="module")
def synthesizer():
    return Synthesizer.create(ad.load_standard())


def test_each_augmentation_changes_the_image_and_none_does_at_strength_zero(key, photos):
    image = photos(48, 48)[0]
    assert len(AUGMENTATIONS) == 15
    assert (np.abs(each_alone(key, image, ALONE) - image).max((1, 2, 3)) > 0.03).all()
    assert np.abs(each_alone(key, image, 0 * ALONE) - image).max() < 1e-4


def test_blurs_and_warps_keep_a_flat_image_flat_and_the_gaussian_matches_scipy(key, photos):
    flat = dict(
        zip(AUGMENTATIONS, each_alone(key, np.full((48, 48, 3), 0.8, "f"), ALONE), strict=True)
    )
    for name in (
        "rotation",
        "shift_zoom",
        "perspective",
        "motion_blur",
        "gaussian_blur",
        "downsample",
    ):
        np.testing.assert_allclose(flat[name], 0.8, atol=1e-4)
    image = photos(48, 48)[0]
    expected = ndimage.gaussian_filter(image, 1.5, mode="nearest", radius=4, axes=(0, 1))
    got = each_alone(key, image, ALONE)[AUGMENTATIONS.index("gaussian_blur")]
    np.testing.assert_allclose(got, expected, atol=1e-3)


def test_noise_is_normal_and_independent_between_pixels_channels_and_images(key):
    strengths, grey = ALONE[AUGMENTATIONS.index("gaussian_noise")], np.full((48, 48, 3), 0.5, "f")
    noisy = jax.jit(jax.vmap(augment, (0, None, None)))(jax.random.split(key, 40), grey, strengths)
    noise = (np.asarray(noisy) - 0.5) / 0.08
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    for axis in range(4):
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 4 / noise.size**0.5


def test_contrast_is_dm_pixs(key, photos):
    image = photos(48, 48)[0]
    got = each_alone(key, image, ALONE)[AUGMENTATIONS.index("contrast")]
    np.testing.assert_allclose(got, dm_pix.adjust_contrast(image, 0.5), atol=1e-4)


def test_values_and_gradients_are_finite_on_black_grey_and_white(key):
    strengths = np.concatenate([ALONE, np.zeros((1, 15), "f"), np.ones((1, 15), "f")])
    run = jax.jit(jax.value_and_grad(lambda image: each_alone(key, image, strengths).sum()))
    for level in (0, 0.5, 1):
        value, gradient = run(np.full((48, 48, 3), level, "f"))
        assert np.isfinite(value)
        assert np.isfinite(gradient).all()


def test_an_image_gets_its_leading_augmentation_and_up_to_seven_more(key):
    active = jax.vmap(sample_strengths, (0, None))(jax.random.split(key, 2000), 4) > 0
    assert active[:, 4].all()
    assert set(active.sum(1).tolist()) == set(range(1, 9))


def test_the_data_set_has_the_papers_split_and_held_out_scenes(key):
    data = ad.instantiate(key, ad.load_standard())
    for split, size in zip(data, (15_225, 525, 6_300), strict=True):
        assert split.images.shape == (size, 48, 48, 3)
        assert np.bincount(split.labels).tolist() == [size // 7] * 7
        assert 0 <= split.images.min() < split.images.max() <= 1
    assert set(data.train.scenes) == set(data.validation.scenes) == {*range(5), *range(7, 12)}
    assert set(data.test.scenes) == {5, 6, 12, 13}
    # An image repeats only as its view's plain one, when its one blur is too weak to show.
    counts = Counter(image.tobytes() for split in data for image in split.images)
    views = np.asarray(Synthesizer.create(ad.load_standard()).grounds).reshape(-1, 48 * 48 * 3)
    for image in (image for image, count in counts.items() if count > 1):
        assert np.abs(views - np.frombuffer(image, np.float32)).max(1).min() < 1e-5
    assert len(counts) > 22_040


def test_training_draws_never_use_a_held_out_scene(key, synthesizer):
    assert set(synthesizer.draw(key, jnp.zeros(999, int)).view.tolist()) == set(range(10))


def test_scenes_are_mirrored_and_pictograms_are_not(synthesizer):
    bare = ad.Standard("bare", tuple(sign.bare for sign in ad.load_standard().signs))
    views = Synthesizer.create(bare).grounds[0]
    np.testing.assert_allclose(views[1], views[0, :, ::-1], atol=0.02)
    for missing in views - synthesizer.grounds[0]:
        # The overtaking car is the red one, on the left: it takes away little red.
        red, green = (np.average(np.arange(48), weights=missing[..., c].sum(0)) for c in (0, 1))
        assert green < red - 2


def test_colour_gradients_match_finite_differences(key):
    synthesizer = Synthesizer.create(ad.load_standard(), None, range(7))
    recipes = synthesizer.draw(key, jnp.arange(7))
    loss = jax.jit(
        lambda colors: (synthesizer.with_colors(colors).render(recipes) ** 2).sum((1, 2))
    )
    colors = np.random.default_rng(0).uniform(0.3, 0.7, (7, 3)).astype("f")
    # Each image has one class and channels do not mix, so one difference gives every entry.
    numeric = (loss(colors + 0.02) - loss(colors - 0.02)) / 0.04
    np.testing.assert_allclose(jax.grad(lambda c: loss(c).sum())(colors), numeric, rtol=0.02)
