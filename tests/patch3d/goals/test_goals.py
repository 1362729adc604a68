"""The goals, against SciPy's softmax in float64."""

import jax
import numpy as np
import pytest
from scipy.special import logit, softmax

from patch3d.goals import GOALS, Imitate, Misclassify
from patch3d.goals.goal import margins, scores, verdicts

RNG = np.random.default_rng(0)
LOGITS = 3 * RNG.standard_normal((200, 4), np.float32)
CLASSES = RNG.integers(0, 4, 200, np.int32)
PROBABILITIES = softmax(LOGITS.astype(float), axis=1)[np.arange(200), CLASSES]


def for_class(kind, classes):
    return kind(
        truth=classes if kind.uses_truth else None, target=classes if kind.uses_target else None
    )


@pytest.mark.parametrize(
    ("kind", "chance"), [(Imitate, PROBABILITIES), (Misclassify, 1 - PROBABILITIES)]
)
def test_the_score_is_the_log_odds_of_success(kind, chance):
    np.testing.assert_allclose(scores(for_class(kind, CLASSES), LOGITS), logit(chance), atol=1e-5)


@pytest.mark.parametrize(("kind", "sign"), [(Imitate, 1), (Misclassify, -1)])
def test_the_cross_entropy_is_that_of_the_class(kind, sign):
    values = jax.vmap(kind.cross_entropy)(for_class(kind, CLASSES), LOGITS)
    np.testing.assert_allclose(values, sign * np.log(PROBABILITIES), atol=1e-5)


def test_the_verdicts_follow_the_greatest_logit():
    predicted = LOGITS.argmax(1) == CLASSES
    np.testing.assert_array_equal(verdicts(Imitate(target=CLASSES), LOGITS), predicted)
    np.testing.assert_array_equal(verdicts(Misclassify(truth=CLASSES), LOGITS), ~predicted)


@pytest.mark.parametrize("kind", GOALS.values())
def test_the_margin_is_positive_exactly_when_the_goal_is_met(kind):
    goals = for_class(kind, CLASSES)
    met = np.asarray(verdicts(goals, LOGITS))
    assert 0 < met.sum() < len(met)
    np.testing.assert_array_equal(margins(goals, LOGITS) > 0, met)


def test_the_margin_is_the_change_of_one_logit_that_makes_a_tie():
    logits = np.float32([1, 4, 2.5, 0])
    assert Imitate(target=2).margin(logits) == -1.5
    assert Imitate(target=1).margin(logits) == 1.5
    assert Misclassify(truth=3).margin(logits) == 4


def test_a_tie_has_no_margin_and_goes_to_the_first_class():
    tied = np.float32([0, 2, 2, 1])
    for index, wins in [(1, True), (2, False)]:
        assert Imitate(target=index).margin(tied) == Misclassify(truth=index).margin(tied) == 0
        assert Imitate(target=index).is_met(tied) == wins
        assert Misclassify(truth=index).is_met(tied) != wins


@pytest.mark.parametrize("index", [0, 1])
def test_logits_that_are_not_numbers_predict_no_class(index):
    broken = np.float32([np.nan, 9, 0, 0])
    assert not Imitate(target=index).is_met(broken)
    assert Misclassify(truth=index).is_met(broken)


@pytest.mark.parametrize(("kind", "sign"), [(Imitate, 1), (Misclassify, -1)])
@pytest.mark.parametrize("lead", [-500, 500])
def test_the_score_keeps_its_gradient_where_the_softmax_saturates(kind, sign, lead):
    gradient = jax.grad(for_class(kind, 0).score)(np.float32([lead, 0, 0]))
    np.testing.assert_allclose(gradient, sign * np.array([1, -0.5, -0.5]), atol=1e-6)
