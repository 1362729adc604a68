import jax
import numpy as np
import pytest

import patch3d

NAMES = ["toaster", "crane, bird", "crane, machine", "mail box, letter box"]


@pytest.fixture
def classifier():
    return patch3d.Classifier.from_function(lambda x: x.mean((1, 3))[:, :4], 4, NAMES)


@pytest.mark.parametrize(
    ("target", "index"),
    [(2, 2), (np.int64(1), 1), ("3", 3), (" Toaster", 0), ("letter_box", 3), ("crane, bird", 1)],
)
def test_a_class_is_found_by_index_name_or_synonym(classifier, target, index):
    assert classifier.class_index(target) == index


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (4, "0 to 3"),
        ("-1", "0 to 3"),
        (1.5, "0 to 3"),
        ("toster", "'toaster'"),
        ("crane", "several"),
    ],
)
def test_a_wrong_target_names_the_fix(classifier, target, message):
    with pytest.raises(ValueError, match=message):
        classifier.class_index(target)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 3, 8, 8)), r"channels-last RGB, \(n, height, width, 3\)"),
        (np.full((2, 8, 8, 3), 255.0), "from 255 to 255"),
        (np.linspace(-2, 2, 384).reshape(2, 8, 8, 3), "from -2 to 2"),
        (np.full((2, 8, 8, 3), np.nan), "nan"),
        (np.zeros((2, 8, 8, 3), int), "int64"),
    ],
)
def test_wrong_layouts_and_ranges_are_refused(classifier, images, message):
    with pytest.raises(ValueError, match=message):
        classifier(images)


def test_any_number_of_images_gives_the_functions_logits_and_gradient(classifier):
    pixels = np.random.default_rng(0).integers(0, 256, (131, 8, 8, 3), np.uint8)
    expected = pixels.mean((1, 3))[:, :4] / 255
    np.testing.assert_allclose(classifier(pixels), expected, atol=1e-6)
    gradient = jax.grad(lambda x: classifier(x).sum())(pixels / np.float32(255))
    np.testing.assert_allclose(gradient.sum((1, 2, 3)), 4, rtol=1e-5)


def test_a_function_with_another_class_count_is_refused():
    with pytest.raises(ValueError, match=r"must return logits of shape \(1, 7\)"):
        patch3d.Classifier.from_function(lambda x: x.mean((1, 2)), 7)(np.zeros((1, 4, 4, 3)))


def test_numbers_and_decomposed_accents_in_folder_names_find_their_class():
    classifier = patch3d.Classifier.from_function(lambda x: x, 4, ["1", "10", "2", "caf\u00e9"])
    assert [classifier.class_index(t) for t in ("1", "0010", "2", "cafe\u0301", 1)] == [
        0,
        1,
        2,
        3,
        1,
    ]
    with pytest.raises(ValueError, match="not one of the classes"):
        classifier.class_index("3")


def test_wrapping_a_function_again_sees_its_new_weights():
    weights = {"gain": 1.0}

    def model(images):
        return weights["gain"] * images.mean((1, 2))

    images = np.ones((1, 2, 2, 3))
    assert patch3d.Classifier.from_function(model, 3)(images)[0, 0] == 1
    weights["gain"] = 2.0
    assert patch3d.Classifier.from_function(model, 3)(images)[0, 0] == 2
