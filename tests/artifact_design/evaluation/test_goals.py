"""Attacks towards other goals than a wrong class, on a linear model whose optimum is known."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import artifact_design as ad
import patch3d
from artifact_design.certificates.registry import certifier_for
from artifact_design.threats.norms import Linf
from artifact_design.threats.stickers import Stickers
from patch3d.core.pytree import pytree
from patch3d.goals import GOALS, Goal, Imitate
from patch3d.models.networks.network import Network

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
NAMES = ["ant", "bee", "cat", "dog"]
WEIGHTS = RNG.standard_normal((6 * 6 * 3, 4), np.float32)
IMAGES = RNG.uniform(0.35, 0.65, (40, 6, 6, 3)).astype(np.float32)
TARGET = 2


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LINEAR = patch3d.Classifier.from_function(linear, 4, NAMES)
LOGITS = linear(IMAGES)
LABELS = LOGITS.argmax(1)
IS_TARGET = LABELS == TARGET
EPSILON = 0.01


def best_leads(lows, highs):
    """For each image's box of pixels, the most by which the target can lead: a linear program."""
    gaps = np.delete(WEIGHTS - WEIGHTS[:, [TARGET]], TARGET, 1).T
    constraints = np.column_stack([gaps, np.ones(len(gaps))])
    objective = np.append(np.zeros(len(WEIGHTS)), -1)
    leads = []
    for low, high in zip(lows - 0.5, highs - 0.5, strict=True):
        bounds = [*zip(low.ravel(), high.ravel(), strict=True), (None, None)]
        leads.append(-linprog(objective, constraints, np.zeros(len(gaps)), bounds=bounds).fun)
    return np.array(leads)


def reachable(epsilon):
    return (best_leads(IMAGES - epsilon, IMAGES + epsilon) > 0) & ~IS_TARGET


def assert_successes_are_the_target(result):
    np.testing.assert_array_equal(result.exempt, IS_TARGET)
    assert (linear(result.adversarial[~result.robust]).argmax(1) == TARGET).all()
    np.testing.assert_array_equal(result.adversarial[result.robust], IMAGES[result.robust])
    assert result.robust[IS_TARGET].all()


@pytest.mark.slow
def test_each_digital_attack_reaches_the_target_where_a_linear_program_can(key):
    attacks = "pgd,apgd_dlr,autoattack"
    result = ad.evaluate(
        key, LINEAR, IMAGES, LABELS, attacks, epsilon=EPSILON, target="cat", order="independent"
    )
    possible = reachable(EPSILON)
    with_room = reachable(0.9 * EPSILON)
    assert 5 < with_room.sum() <= possible.sum() < (~IS_TARGET).sum() - 5
    for attack, survived in result.survived.items():
        assert survived[~possible].all(), attack
        assert not survived[with_room].any(), attack
    assert_successes_are_the_target(result)
    assert all("towards the goal" in note for note in result.notes)


def test_a_curve_towards_a_target_follows_the_linear_program(key):
    budgets = [EPSILON / 2, EPSILON]
    curve = ad.robustness_curve(key, LINEAR, IMAGES, LABELS, budgets, "apgd_ce", target=TARGET)
    for budget, survived in zip(budgets, curve.survived.values(), strict=True):
        assert survived[~reachable(budget)].all()
        assert not survived[reachable(0.9 * budget)].any()


def test_stickers_under_a_mask_reach_the_target_where_a_linear_program_can(key):
    mask = np.arange(36).reshape(6, 6) < 2
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, "rp2", mask=mask, target=TARGET)
    under_mask = mask[..., None]
    leads = best_leads(np.where(under_mask, 0, IMAGES), np.where(under_mask, 1, IMAGES))
    # Cross-entropy's optimum is the target's for certain if the target can beat its three rivals
    # together, as it does with a lead of log 3.
    clearly_possible = (leads > np.log(3)) & ~IS_TARGET
    assert clearly_possible.sum() > 3 and (leads < 0).any()
    assert result.robust[leads < 0].all()
    assert not result.robust[clearly_possible].any()
    assert_successes_are_the_target(result)


def test_a_sticker_is_placed_where_it_serves_the_target(key):
    def two_spots(images):
        """Grey on the first spot gives class 1. Only a white second spot gives class 2."""
        first = images[:, 0, 0].mean(-1)
        second = images[:, 3, 2].mean(-1)
        return jnp.stack([jnp.ones_like(first), 3 * first, 1.5 * second], -1)

    classifier = patch3d.Classifier.from_function(two_spots, 3)
    black = np.zeros((1, 6, 6, 3), np.float32)
    result = ad.sticker_attack(key, classifier, black, [0], count=1, area=1 / 36, target=2)
    assert result.predictions.tolist() == [2]
    assert np.argwhere(result.adversarial[0].any(-1)).tolist() == [[3, 2]]


def test_an_image_that_is_wrong_already_is_not_robust_whatever_its_class(key):
    labels = np.full(len(IMAGES), TARGET)
    result = ad.autoattack(key, LINEAR, IMAGES, labels, target=TARGET)
    np.testing.assert_array_equal(result.robust, IS_TARGET)
    np.testing.assert_array_equal(result.adversarial, IMAGES)


@pytree
class Unsettle(Goal):
    """Bring the true class's logit below a level, whatever the prediction then is."""

    level: float = 0.0
    uses_truth = True
    uses_target = False
    success = "the true logit falls below 0"

    def score(self, outputs):
        return self.margin(outputs)

    def margin(self, outputs):
        return self.level - outputs[self.truth]

    def is_met(self, outputs):
        return self.margin(outputs) > 0


def test_a_registered_goal_is_attacked_to_its_closed_form(key, monkeypatch):
    monkeypatch.setitem(GOALS, "unsettle", Unsettle)
    attacks = "apgd_ce,fab_t"
    result = ad.evaluate(
        key, LINEAR, IMAGES, LABELS, attacks, epsilon=EPSILON, goal="unsettle", order="independent"
    )
    lowest = LOGITS.max(1) - EPSILON * np.abs(WEIGHTS).sum(0)[LABELS]
    assert 5 < (lowest > 0).sum() < 35
    for survived in result.survived.values():
        np.testing.assert_array_equal(survived, lowest > 0)
    assert (result.predictions == LABELS)[~result.robust].any()


def test_a_certificate_is_offered_only_where_a_correct_prediction_rules_the_goal_out(random_model):
    network = Network.from_variables(*random_model("small_cnn", (6, 5)))
    assert certifier_for(network, Linf(0.1), Imitate(target=1))
    assert not certifier_for(network, Linf(0.1), Unsettle())
    assert not certifier_for(network, Stickers(1, 2))
    assert not certifier_for(LINEAR, Linf(0.1))


def test_an_integer_is_an_index_even_where_classes_are_named_by_numbers(key):
    speeds = patch3d.Classifier.from_function(linear, 4, ["3", "2", "1", "0"])
    image = IMAGES[:1]
    wrong = [(LABELS[0] + 1) % 4]  # So nothing is attacked.
    assert ad.autoattack(key, speeds, image, wrong, target=wrong[0]).exempt.all()
    assert not ad.autoattack(key, speeds, image, wrong, target=str(wrong[0])).exempt.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal": "imitate"}, "needs a target"),
        ({"goal": "imitat", "target": 1}, "did you mean 'imitate'"),
        ({"goal": "misclassify", "target": 0}, "target has no effect"),
        ({"target": "cow"}, "not one of the classes"),
        ({"target": 4}, "index from 0 to 3"),
        ({"target": 1.5}, "target is 1.5"),
        ({"attacks": "universal", "target": 1, "universal_target": 1}, "has no effect"),
    ],
)
def test_a_bad_goal_or_target_names_the_fix(key, settings, message):
    with pytest.raises(ValueError, match=message):
        ad.evaluate(key, LINEAR, IMAGES, LABELS, **settings)
