"""A new attack and a new defence plug in, and the public functions show their arguments."""

import dataclasses
import inspect
import typing
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.attacks import losses
from artifact_design.attacks.registry import ATTACKS
from artifact_design.attacks.spec import AttackSpec
from artifact_design.defenses.inference import InferenceDefense, Undefended
from artifact_design.evaluation.arguments import AttackKeywords
from artifact_design.evaluation.judging import Outcome
from artifact_design.threats.kinds import NORM_BALL
from artifact_design.threats.norms import Norm
from patch3d.core.pytree import pytree

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((6 * 6 * 3, 2), np.float32)
IMAGES = RNG.uniform(0.35, 0.65, (40, 6, 6, 3)).astype(np.float32)


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LINEAR = patch3d.Classifier.from_function(linear, 2)
LABELS = linear(IMAGES).argmax(1)
LEADS = np.diff(linear(IMAGES))[:, 0]  # Of class 1 over class 0.
SLOPE = np.abs(np.diff(WEIGHTS)).sum()  # The most that a change of Linf size 1 moves a lead.
EPSILON = float(np.median(np.abs(LEADS)) / SLOPE)


class OneStepState(NamedTuple):
    point: jax.Array
    queries: jax.Array


@pytree
class OneStep:
    """The fast gradient sign method, which is exact on a linear model of two classes."""

    threat: Norm
    loss = staticmethod(losses.margin)
    uses_gradient = True

    def start(self, example):
        return OneStepState(example.image, jnp.int32(0))

    def step(self, state, example, answer):
        moved = state.point + self.threat.epsilon * self.threat.direction(answer.gradient)
        return OneStepState(self.threat.project(moved, example), state.queries + 1)

    def exhausted(self, state):
        return state.queries > 1


def test_a_registered_attack_runs_by_name_and_is_checked_like_the_others(key, monkeypatch):
    spec = AttackSpec(NORM_BALL, lambda request: [request.digital_stage(OneStep(request.threat))])
    monkeypatch.setitem(ATTACKS, "fgsm", spec)
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, "fgsm", epsilon=EPSILON)
    np.testing.assert_array_equal(result.by_threat["digital"], np.abs(LEADS) > EPSILON * SLOPE)
    assert set(result.broken_by) == {"", "fgsm"}
    with pytest.raises(ValueError, match="area has no effect"):
        ad.evaluate(key, LINEAR, IMAGES, LABELS, "fgsm", area=0.1)
    with pytest.raises(ValueError, match=r"fgsm needs gradients.*choose the attack square"):
        ad.evaluate(key, dataclasses.replace(LINEAR, differentiable=False), IMAGES, LABELS, "fgsm")


class Biased(InferenceDefense):
    """Answers class 1 only if it leads by `bias`. It is written in NumPy, and has no gradient."""

    surrogate = LINEAR

    def __init__(self, bias):
        self.bias = bias

    def predict(self, images):
        return (np.diff(linear(np.asarray(images)))[:, 0] > self.bias).astype(int)


def test_a_defence_is_attacked_through_its_surrogate_and_judged_by_its_predictions(key):
    bias = EPSILON * SLOPE / 2
    defense = Biased(bias)
    first = LABELS == 0
    images = IMAGES[first]
    result = ad.evaluate(key, defense, images, LABELS[first], "pgd", epsilon=EPSILON)
    highest = LEADS[first] + EPSILON * SLOPE
    np.testing.assert_array_equal(result.robust, highest < bias)
    np.testing.assert_array_equal(result.predictions, defense.predict(result.adversarial))
    fools_only_the_surrogate = (highest > 0) & (highest < bias)
    assert fools_only_the_surrogate.any() and not result.robust.all()


def test_a_defence_decides_what_is_benign_and_has_no_certificate(key):
    result = ad.evaluate(key, Biased(np.inf), IMAGES, np.ones(40, int), "pgd")
    assert not result.benign.any()
    with pytest.raises(ValueError, match="undefended model"):
        ad.certify(Biased(0), IMAGES, LABELS)
    np.testing.assert_array_equal(Undefended(LINEAR).predict(IMAGES), LABELS)


def test_a_defence_that_returns_no_classes_is_refused(key):
    class Scores(Biased):
        def predict(self, images):
            return linear(images)

    with pytest.raises(ValueError, match="return one class from 0 to 1"):
        ad.evaluate(key, Scores(0), IMAGES, LABELS, "pgd")
    with pytest.raises((ValueError, TypeError), match="Classifier"):
        ad.evaluate(key, linear, IMAGES, LABELS, "pgd")


def test_the_keywords_are_the_settings_and_help_shows_them():
    keywords = typing.get_type_hints(AttackKeywords).keys()
    assert {*keywords, "attacks"} == ad.AttackConfig().values().keys()
    for function in (ad.evaluate, ad.autoattack, ad.sticker_attack, ad.robustness_curve):
        assert {"config", "goal", "target"} <= inspect.signature(function).parameters.keys()


def test_keywords_override_a_config(key):
    config = ad.AttackConfig(attacks="pgd", epsilon=EPSILON)
    first = LABELS == 0
    for keywords, epsilon in [({}, EPSILON), ({"epsilon": EPSILON / 2}, EPSILON / 2)]:
        result = ad.evaluate(key, LINEAR, IMAGES[first], LABELS[first], config=config, **keywords)
        np.testing.assert_array_equal(result.survived["pgd"], -LEADS[first] > epsilon * SLOPE)


def test_a_saved_step_may_hold_more_arrays_than_are_read():
    saved = {name: np.ones(1) for name in ("adversarial", "moved", "predictions", "won")}
    assert Outcome.from_arrays(saved).to_arrays().keys() == saved.keys() - {"moved"}
