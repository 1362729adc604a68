import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from patch3d.core.statistics import rate


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_independent_trials_get_wilsons_interval(outcomes):
    expected = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    got = rate(outcomes)
    assert (got["count"], got["total"]) == (sum(outcomes), len(outcomes))
    assert (got["low"], got["high"]) == pytest.approx(tuple(expected), abs=1e-9)


def test_intervals_cover_the_truth_when_trials_share_a_photo():
    rng = np.random.default_rng(0)
    rates = [rate(rng.random((60, 10)) < rng.beta(0.7, 0.3, (60, 1))) for _ in range(600)]
    assert 0.93 < np.mean([r["low"] <= 0.7 <= r["high"] for r in rates]) < 0.98


def test_intervals_over_four_scenes_cover_the_truth_where_plain_ones_do_not():
    rng, scenes, covered = np.random.default_rng(0), np.arange(400) % 4, np.zeros(2)
    for _ in range(400):
        outcomes = rng.random(400) < rng.beta(6, 4, 4)[scenes]
        covered += [r["low"] <= 0.6 <= r["high"] for r in (rate(outcomes, scenes), rate(outcomes))]
    assert covered[0] >= 368
    assert covered[1] < 240
