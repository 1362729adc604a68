from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
from artifact_design.synthesis.synthesizer import Synthesizer


@pytest.fixture(scope="module")
def synthesizer():
    return Synthesizer.create(ad.load_standard())


@pytest.mark.slow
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


def test_the_splits_have_the_papers_sizes_and_share_no_image(synthesizer):
    train, validation, test = map(synthesizer.entries, ad.Dataset._fields)
    for split, size in [(train, 15_225), (validation, 525), (test, 6_300)]:
        assert np.bincount(split.label).tolist() == [size // 7] * 7
        assert set(split.leading) == set(range(15))
    assert synthesizer.epoch_size == 15_225
    assert len({*train.number, *validation.number, *test.number}) == 22_050
    assert set(train.view) == set(validation.view) == set(range(10))
    assert set(test.view) == set(range(10, 14))


def test_a_synthesizer_reads_no_scenes_by_name():
    with pytest.raises(ValueError, match="load_scenes"):
        Synthesizer.create(ad.load_standard(), "scenes.csv")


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


@pytest.mark.slow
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
