import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
from artifact_design.search.color_starts import edge_colors
from artifact_design.search.colors import color_gradient
from artifact_design.search.grounds import least_contrast
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.runner.arguments import read_arguments
from patch3d.runner.flags import apply

pytestmark = pytest.mark.usefixtures("quick_compiling", "toy_augmentation")

TOY = {"architecture": "small_cnn", "batch_size": 32, "attack_steps": 1}


@pytest.mark.slow
def test_the_colour_gradient_points_away_from_what_the_model_wants(key, redness):
    synthesizer = Synthesizer.create(ad.load_standard(), None, range(7)).with_colors(
        jnp.full((7, 3), 0.5)
    )
    labels, defense = jnp.array([0, 0, 1, 1]), ad.PGDDefense(epsilon=2 / 255)
    gradient = jax.jit(color_gradient, static_argnums=(4, 5))(
        key, synthesizer, redness, labels, defense, 2
    )
    assert np.sign(gradient).tolist() == [[1, -1, -1], [-1, 1, 1], *[[0, 0, 0]] * 5]


@pytest.mark.slow
def test_algorithm_1_steps_one_class_in_each_iteration(key):
    search = {
        "color_iterations": 9,
        "color_step": 0.1,
        "color_images": 2,
        "color_attack_steps": 1,
        "min_contrast": 1,
    }
    result = ad.optimize_colors(
        key, ad.load_standard(), steps=19, color_start="grey", color_classes="one", **TOY, **search
    )
    np.testing.assert_array_equal(result.history[0], 0.5)
    expected = 0.1 * np.eye(7)[np.arange(9) % 7, :, None] * np.ones(3)
    np.testing.assert_allclose(np.abs(np.diff(result.history, axis=0)), expected, atol=1e-6)
    np.testing.assert_array_equal(result.standard.colors, result.history[-1])


@pytest.mark.slow
def test_only_the_chosen_classes_change_legibly_under_both_threats(key):
    standard = ad.load_standard()
    physical = {
        "defense": "joint",
        "training_candidates": 1,
        "digital_steps": 1,
        "color_attack_steps": 1,
    }
    search = {"color_iterations": 3, "color_images": 1, "optimized_classes": "cyclists, 2"}
    result = ad.optimize_colors(key, standard, steps=3, **TOY, **physical, **search)
    changed = np.isin(range(7), [2, 6])
    assert [bool(sign.regions[0].color) for sign in result.standard.signs] == changed.tolist()
    assert all(least_contrast(sign).min() >= 3 for sign in result.standard.signs)
    assert (np.diff(result.history, axis=0) != 0).any((0, 2)).tolist() == changed.tolist()
    np.testing.assert_array_equal(result.standard.artwork()[0], standard.artwork()[0])


def test_the_papers_settings_give_its_300_and_100_epochs():
    size = 15_225  # The images in the paper's training split.
    for threat, epochs in [("digital", 300), ("physical", 100)]:
        training = ad.ColorConfig().updated(ad.ALGORITHM_1[threat]).in_steps(size).training
        assert training.steps * training.batch_size / size == pytest.approx(epochs, rel=0.01)


@pytest.mark.parametrize("threat", ["digital", "physical"])
def test_algorithm_1_in_python_is_that_of_the_preset(threat):
    flags = read_arguments([f"--preset={threat}"])
    defaults = ad.ColorConfig().chosen(flags)
    # The preset's validations are for its baseline: a search keeps its last weights.
    for_search = flags.keys() & defaults.accepted().keys() - {"validations"}
    from_preset = apply(defaults, {name: flags[name] for name in for_search})
    assert from_preset == ad.ColorConfig().updated(ad.ALGORITHM_1[threat])


def test_edge_colours_are_the_cubes_corners_without_white(key):
    corners = {tuple(color) for color in edge_colors(key, 7).tolist()}
    assert corners == set(itertools.product((0, 1), repeat=3)) - {(1, 1, 1)}
