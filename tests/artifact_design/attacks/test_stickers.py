import jax
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.special import log_softmax

import artifact_design as ad
import patch3d
from artifact_design.attacks.base import iterate
from artifact_design.attacks.digital.pgd import PGD
from artifact_design.attacks.physical.placement import Placement
from artifact_design.attacks.physical.rp2 import RP2
from artifact_design.threats.stickers import MaskedStickers, Stickers
from artifact_design.threats.threat import Example
from patch3d.goals import Misclassify
from patch3d.models.networks.network import Network

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((24, 24, 3), np.float32)
IMAGES = RNG.uniform(0.1, 0.9, (30, 24, 24, 3)).astype(np.float32)
SCORES = ((IMAGES - 0.5) * WEIGHTS).sum((1, 2, 3))
LABELS = (SCORES > 0).astype(int)
MASK = np.zeros((24, 24), bool)
MASK[3:5, 2:5] = True


def two_classes(weights, images):
    return ((images - 0.5) * weights).sum((1, 2, 3))[:, None] * np.float32([-0.5, 0.5])


LINEAR = patch3d.Classifier.from_function(Partial(two_classes, WEIGHTS), 2)


def masks(placement, classifier, images, labels):
    examples = Example(
        jax.random.split(jax.random.key(0), len(images)), images, Misclassify(labels)
    )
    return np.asarray(placement.masks(classifier, examples))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["small_cnn", "resnet18"])
def test_the_windowed_search_picks_what_brute_force_picks(random_model, photos, architecture):
    network = Network.from_variables(*random_model(architecture))
    images, labels, side, stride = photos(48, 48)[[0, 3]], np.array([1, 4]), 11, 4
    expected = np.zeros((2, 48, 48), bool)
    squares = np.zeros((9, 9, 48, 48), bool)
    for i, j in np.ndindex(9, 9):
        squares[i, j, i * stride :, j * stride :][:side, :side] = True
    squares = squares.reshape(-1, 48, 48)
    for image, label, mask in zip(images, labels, expected, strict=True):
        for _ in range(3):
            trials = np.where((squares | mask)[..., None], np.float32(0.5), image)
            losses = -log_softmax(np.asarray(network(trials), float), 1)[:, label]
            mask |= squares[np.where((squares & mask).any((1, 2)), -np.inf, losses).argmax()]
    np.testing.assert_array_equal(
        masks(Placement(Stickers(3, side), stride), network, images, labels), expected
    )


def test_the_gradient_guides_the_search_to_where_the_model_looks():
    weights = np.zeros_like(WEIGHTS)
    weights[10:14, 6:10] = 1
    classifier = patch3d.Classifier.from_function(Partial(two_classes, weights), 2)
    found = masks(
        Placement(Stickers(1, 4), 2, candidates=5),
        classifier,
        np.full((2, 24, 24, 3), 0.9, "f"),
        np.ones(2, int),
    )
    np.testing.assert_array_equal(found, np.broadcast_to(weights[..., 0] > 0, found.shape))


def test_a_wanted_images_place_does_not_depend_on_which_others_are(key):
    examples, placement = (
        Example(jax.random.split(key, 30), IMAGES, Misclassify(LABELS)),
        Placement(Stickers(2, 4)),
    )
    every = np.asarray(placement.masks(LINEAR, examples))
    for wanted in (np.arange(30) < 3, np.arange(30) % 29 == 0):
        np.testing.assert_array_equal(
            placement.masks(LINEAR, examples, wanted)[wanted], every[wanted]
        )


def test_a_flat_loss_gets_random_places_not_the_corner():
    blind = patch3d.Classifier.from_function(Partial(two_classes, 0 * WEIGHTS), 2)
    assert len(np.unique(masks(Placement(Stickers(1, 4)), blind, IMAGES, LABELS), axis=0)) > 20


def test_the_papers_sizes_come_out_at_48_pixels():
    assert Stickers.covering(0.05, (48, 48), 4) == Stickers(4, 5)
    assert len(Placement.for_images(Stickers(1, 11), (48, 48)).positions((48, 48))) == 324


@pytest.mark.parametrize("colors", ["any", "black_and_white"])
def test_rp2_reaches_the_closed_form_optimum_under_its_mask(key, colors):
    weights = WEIGHTS.sum(-1, keepdims=True) if colors == "black_and_white" else WEIGHTS
    worst = np.where(MASK[..., None], (weights > 0) ^ (LABELS == 1)[:, None, None, None], IMAGES)
    expected = two_classes(WEIGHTS, worst).argmax(1) == LABELS
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, "rp2", mask=MASK, sticker_colors=colors)
    np.testing.assert_array_equal(result.robust, expected)
    assert 0 < expected.sum() < 30
    np.testing.assert_array_equal(result.adversarial[:, ~MASK], IMAGES[:, ~MASK])
    if colors == "black_and_white":
        assert set(result.adversarial[~expected][:, MASK].sum(-1).ravel()) == {0, 3}


@pytest.mark.parametrize("inks", [[[0, 0, 0], [1, 0, 0], [1, 1, 1]], RNG.random((5, 3))])
def test_stickers_are_made_of_the_palettes_inks_and_reach_the_best_choice_of_them(key, inks):
    inks = np.float32(inks)
    gains = (WEIGHTS @ inks.T) * np.where(LABELS == 1, -1, 1)[:, None, None, None]
    worst = np.where(MASK[..., None], inks[gains.argmax(-1)], IMAGES)
    expected = two_classes(WEIGHTS, worst).argmax(1) == LABELS
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, "rp2", mask=MASK, palette=inks)
    np.testing.assert_array_equal(result.robust, expected)
    assert 0 < expected.sum() < 30
    shown = result.adversarial[~expected][:, MASK]
    assert (shown[:, :, None] == inks).all(-1).any(-1).all()


@pytest.mark.slow
def test_a_saturated_loss_does_not_weaken_stickers_in_inks(key):
    confident = patch3d.Classifier.from_function(Partial(two_classes, 3 * WEIGHTS), 2)
    inks = [[0, 0, 0], [1, 0, 0], [1, 1, 1]]
    inked = ad.sticker_attack(key, confident, IMAGES, LABELS, palette=inks)
    plain = ad.sticker_attack(key, confident, IMAGES, LABELS, sticker_colors="black_and_white")
    assert inked.robust.sum() <= plain.robust.sum() < 30


def test_the_printability_score_holds_the_hidden_colours_at_the_palette(key):
    palette = np.float32([[0.3, 0.3, 0.3], [1.0, 1.0, 1.0]])
    grey = np.full((1, 24, 24, 3), 0.5, "f")
    examples = Example(key[None], grey, Misclassify(np.ones(1, int)), mask=MASK[None])

    def inks_used(weight):
        attack = RP2(PGD(MaskedStickers(), 60, 0.02), jax.numpy.asarray(palette), weight)
        return len(np.unique(iterate(attack, LINEAR, examples, 60).point[0, MASK]))

    assert (inks_used(100.0), inks_used(0.0)) == (1, 2)


@pytest.mark.parametrize(
    "attack", ["roa_gradient", "rp2_4", pytest.param("universal", marks=pytest.mark.slow)]
)
def test_stickers_on_one_channel_stay_in_one_channel(key, attack):
    classifier = patch3d.Classifier.from_function(Partial(two_classes, WEIGHTS[..., :1]), 2)
    images = IMAGES[..., :1]
    labels = np.asarray(classifier(images).argmax(1))
    result = ad.evaluate(key, classifier, images, labels, attack, iterations=30)
    assert result.adversarial.shape == images.shape
    assert not result.robust.all()
    np.testing.assert_array_equal(classifier(result.adversarial).argmax(1) == labels, result.robust)


@pytest.mark.parametrize(("attack", "pixels"), [("roa", 25), ("roa_gradient", 25), ("rp2_4", 36)])
def test_squares_cover_the_reported_area_and_leave_every_other_pixel_alone(key, attack, pixels):
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, attack)
    changed = (result.adversarial != IMAGES).any(-1).sum((1, 2))
    assert result.covered == {attack: pytest.approx(pixels / 576)}
    assert result.robust.mean() < 0.5
    np.testing.assert_array_equal(changed, np.where(result.robust, 0, pixels))
    np.testing.assert_array_equal(LINEAR(result.adversarial).argmax(1) == LABELS, result.robust)


@pytest.mark.slow
def test_a_universal_patch_breaks_images_of_every_class(key, redness):
    images = np.full((8, 24, 24, 3), 0.5, "f")
    images[4:, ..., 0] += 0.04
    result = ad.evaluate(
        key, redness, images, np.arange(8) // 4, "universal", area=0.06, iterations=30
    )
    assert result.benign.all()
    assert not result.robust.any()
    assert result.covered["universal"] == pytest.approx(36 / 576, rel=0.05)


@pytest.mark.slow
def test_a_universal_patch_takes_the_goals_target_and_spares_its_images(key, redness):
    images = np.full((8, 24, 24, 3), 0.5, "f")
    images[4:, ..., 0] += 0.04
    labels = np.arange(8) // 4
    settings = {"area": 0.06, "iterations": 30, "target": "red"}
    result = ad.evaluate(key, redness, images, labels, "universal", **settings)
    np.testing.assert_array_equal(result.robust, labels == 1)
    assert (result.predictions == 1).all()


@pytest.mark.parametrize(
    ("attack", "options", "message"),
    [
        ("rp2", {}, "mask go together"),
        ("rp2", {"mask": np.ones((9, 9))}, r"shape \(24, 24\)"),
        ("rp2_4", {"palette": [[0, 0, 255]]}, r"RGB in \[0, 1\]"),
        ("rp2_4", {"area": 0.0001}, "side of 0 pixels"),
        ("rp2_4", {"area": 5}, "from 0 to 1"),
        ("rp3", {}, "no attack 'rp3'"),
    ],
)
def test_bad_sticker_arguments_name_the_fix(key, attack, options, message):
    with pytest.raises(ValueError, match=message):
        ad.evaluate(key, LINEAR, IMAGES, LABELS, attack, **options)
