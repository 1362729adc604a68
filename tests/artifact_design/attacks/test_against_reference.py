"""A small version of `benchmarks.strength`."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("pyautoattack")

import numpy as np

from benchmarks import strength

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def problem():
    return strength.synthetic_problem(count=100, size=16, steps=500)


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 8 / 255), ("l2", 0.4)])
def test_our_attacks_are_as_strong_as_pyautoattacks(problem, norm, epsilon):
    ours = strength.ours(problem, norm, epsilon, 0, square_queries=500)
    theirs = {
        name: strength.reference(problem, norm, epsilon, 0, name, 500) for name in strength.ATTACKS
    }
    assert 10 < ours.robust.sum() < ours.benign.sum() - 10
    assert ours.robust.sum() <= np.all(list(theirs.values()), 0).sum()
    # Of the single attacks, Square depends most on its draws.
    for name, slack in [("apgd_ce", 1), ("apgd_t", 1), ("fab_t", 1), ("square", 4)]:
        assert ours.survived[name].sum() <= theirs[name].sum() + slack, name
