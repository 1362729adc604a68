import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import patch3d
from patch3d import Camera, PoseRange
from patch3d.data.listing import list_images
from patch3d.data.photos import PhotoStream
from patch3d.optimization.config import PatchConfig, PatchKeywords
from patch3d.optimization.penalties import total_variation
from patch3d.optimization.trainer import PatchTrainer

pytestmark = pytest.mark.usefixtures("quick_compiling")

GREY = np.full((3, 32, 32, 3), 0.5, np.float32)


@pytest.mark.slow
def test_optimisation_finds_the_known_best_patch(key, redness):
    poses = PoseRange(yaw_deg=(-40, 40), roll_deg=(-180, 180))
    state = patch3d.optimize_patch(
        key, redness, GREY, "red", poses, steps=20, batch_size=67, resolution=4
    )
    np.testing.assert_allclose(state.patch, np.ones((4, 4, 1)) * [1, 0, 0], atol=1e-6)
    assert state.losses[0] == pytest.approx(np.log1p(np.exp(2)), rel=1e-4)


@pytest.mark.slow
def test_the_papers_recipe_is_adam_on_the_log_probability(key, photos):
    weights = np.random.default_rng(0).normal(0, 0.2, (3, 24, 24, 3)).astype("f")
    model = patch3d.Classifier.from_function(
        lambda x: jnp.einsum("nhwc,khwc->nk", x**2, weights), 3
    )
    images, recipe = photos(24, 24)[:3], patch3d.PAPER_RECIPE | {"steps": 4, "batch_size": 3}
    got = patch3d.optimize_patch(
        key, model, images, 1, PoseRange(x=0, y=0, z=4), resolution=5, **recipe
    )

    @jax.jit
    @jax.grad
    def gradient(patch):
        drawn = jax.vmap(lambda x: patch3d.render_patch(patch, x, patch3d.Pose(z=4.0)))(images)
        return -jax.nn.log_softmax(model.outputs(drawn))[:, 1].mean()

    patch, adam = jnp.full((5, 5, 3), 0.5), optax.adam(0.05)
    state = adam.init(patch)
    for _ in range(4):
        step, state = adam.update(gradient(patch), state)
        patch = (patch + step).clip(0, 1)
    np.testing.assert_allclose(got.patch, patch, atol=1e-4)


@pytest.mark.slow
def test_patches_are_the_same_together_alone_in_chunks_and_streamed(key, small_model):
    classifier = patch3d.load_classifier(small_model)
    config = PatchConfig(3, 4, resolution=8, side=4)
    stream = PhotoStream(list_images(None), classifier.preprocessing)
    ranges = [PoseRange(), PoseRange(roll_deg=(-90, 90))]
    trainer = PatchTrainer.create(key, [classifier], [0, 2], ranges, Camera(), config)
    together = trainer.advance(stream, trainer.advance(stream, trainer.start(), 1), 2)
    alone = patch3d.optimize_patch(key, classifier, stream[:], 2, ranges[1], config=config)
    np.testing.assert_allclose(together.patch[1, 1], alone.patch, atol=2e-3)
    np.testing.assert_allclose(together.losses[1, 1], alone.losses, rtol=1e-3)
    assert np.abs(together.patch[1, 0] - alone.patch).mean() > 0.05


def test_a_patch_for_two_models_finds_its_target_by_name_in_each(key, redness):
    def logits(images):
        blue = images[..., 2].mean((1, 2)) - 0.5
        return jnp.stack([300 * blue - 9, 0 * blue], -1)

    blueness = patch3d.Classifier.from_function(logits, 2, ["red", "other"])
    state = patch3d.optimize_patch(key, [redness, blueness], GREY, "red", steps=20, resolution=2)
    np.testing.assert_allclose(state.patch, np.ones((2, 2, 1)) * [1, 0, 1], atol=1e-6)


@pytest.mark.slow
def test_training_on_the_hardest_poses_sees_the_far_end_of_the_range(key, redness):
    def last_loss(z, **settings):
        poses = PoseRange(z=z, x=0, y=0)
        return patch3d.optimize_patch(
            key, redness, GREY, 1, poses, steps=20, resolution=2, **settings
        ).losses[-1]

    area = (2 / np.array([13, 14]) / (2 * np.tan(np.radians(30)))) ** 2
    low, high = np.log1p(np.exp(2 - 100 * area))
    assert low < last_loss((4, 14), hardest_of=40) < high


@pytest.mark.slow
def test_the_printing_terms_smooth_the_patch_and_pull_it_to_the_palette(key):
    stripes = np.where(np.arange(32) % 4 < 2, 1.0, -1.0)[:, None]
    model = patch3d.Classifier.from_function(
        lambda x: (x * stripes).mean((1, 2, 3))[:, None] * np.array([0, 9]), 2
    )

    def patch(**terms):
        poses = PoseRange(x=0, y=0, z=2)
        return patch3d.optimize_patch(
            key, model, GREY, 1, poses, steps=60, resolution=16, **terms
        ).patch

    assert (
        total_variation(patch(smoothness=100)).mean() < 0.1 < 0.5 < total_variation(patch()).mean()
    )
    inks = np.array([[0.2] * 3, [0.8] * 3])
    inked = patch(palette="333333,cccccc", printability=100)
    assert np.abs(inked[..., None, :] - inks).max(-1).min(-1).max() < 0.03


def test_total_variation_of_a_ramp_is_its_slope():
    ramp = np.add.outer(0.03 * np.arange(5), 0.04 * np.arange(6))[..., None] * np.eye(3)[0]
    np.testing.assert_allclose(total_variation(ramp)[:-1, :-1], 0.05, atol=1e-6)


def test_an_untargeted_patch_changes_predictions_and_its_step_traces_once(key):
    traces = []

    def logits(images):
        traces.append(images.shape)
        red = (images[..., 0] - images[..., 1:].mean(-1)).mean((1, 2))
        return jax.numpy.stack([0 * red, 100 * (red - 0.02)], -1)

    classifier = patch3d.Classifier.from_function(logits, 2)
    images = np.full((4, 32, 32, 3), 0.5, np.float32)
    config = PatchConfig(steps=12, resolution=4)
    trainer = PatchTrainer.create(
        key, [classifier], None, [PoseRange()], Camera(), config, goal="misclassify"
    )
    state = trainer.advance(images, trainer.start(), 1)
    traced = len(traces)
    state = trainer.advance(images, trainer.advance(images, state, 4), 7)
    assert len(traces) == traced
    for patch, expected in [(state.patch[0, 0], 1), (trainer.start().patch[0, 0], 0)]:
        assert (
            classifier(patch3d.render_patch(patch, images[0], patch3d.Pose())[None]).argmax()
            == expected
        )


def test_the_keywords_are_the_settings():
    assert PatchKeywords.__annotations__.keys() == PatchConfig().declared().keys()
