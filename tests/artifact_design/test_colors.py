import jax
import jax.numpy as jnp
import numpy as np

import artifact_design as ad
from artifact_design.attacks.apgd import APGD
from artifact_design.attacks.norms import Linf
from artifact_design.colors import color_gradient
from artifact_design.synthesis import Synthesizer

TOY = {"architecture": "small_cnn", "batch_size": 32, "attack_steps": 1}


def test_the_colour_gradient_points_away_from_what_the_model_wants(key, redness):
    synthesizer = Synthesizer.create(ad.load_standard()).with_colors(jnp.full((7, 3), 0.5))
    labels, attack = jnp.array([0, 0, 1, 1]), APGD(Linf(2 / 255), steps=2)
    gradient = jax.jit(color_gradient)(key, synthesizer, redness, attack, labels)
    assert np.sign(gradient).tolist() == [[1, -1, -1], [-1, 1, 1], *[[0, 0, 0]] * 5]


def test_algorithm_1_steps_one_class_in_each_iteration(key):
    search = {"color_iterations": 9, "color_step": 0.1, "color_images": 2, "color_attack_steps": 1}
    result = ad.optimize_colors(
        key, ad.load_standard(), steps=19, color_start="grey", **TOY, **search
    )
    np.testing.assert_array_equal(result.history[0], 0.5)
    expected = 0.1 * np.eye(7)[np.arange(9) % 7, :, None] * np.ones(3)
    np.testing.assert_allclose(np.abs(np.diff(result.history, axis=0)), expected, atol=1e-6)
    np.testing.assert_array_equal(result.standard.colors, result.history[-1])


def test_training_learns_to_tell_the_signs_apart(key):
    standard = ad.load_standard()
    state = ad.train_classifier(key, standard, steps=200, epsilon=1 / 255, **TOY)
    images, labels = jax.jit(lambda s: s.batch(jax.random.key(1), 128))(
        Synthesizer.create(standard)
    )
    assert (state.classifier(images).argmax(1) == labels).mean() > 0.6  # Shape alone gives 2/7.
