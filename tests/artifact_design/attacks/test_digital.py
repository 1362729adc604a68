import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy.optimize import brentq

import artifact_design as ad
from artifact_design.attacks import stages
from artifact_design.attacks.base import iterate
from artifact_design.attacks.digital.apgd import checkpoint_windows
from artifact_design.attacks.digital.fab import onto_plane
from artifact_design.attacks.digital.square import Square
from artifact_design.evaluation.plan import Plan
from artifact_design.threats.norms import L2, Linf
from artifact_design.threats.threat import Example
from patch3d import Classifier
from patch3d.goals import Misclassify

pytestmark = pytest.mark.usefixtures("quick_compiling")

SHAPE = (6, 7, 3)
ORDER = {"linf": np.inf, "l2": 2}


def affine(weights, images):
    return (images.reshape(len(images), -1) - 0.5) @ weights


def linear_problem(classes, norm, count=40, shape=SHAPE):
    """A linear model, and each image's exact distance to its nearest boundary.

    Pixels stay far from 0 and 1, so that distance is margin / dual norm.
    """
    rng = np.random.default_rng(classes)
    weights = rng.standard_normal((np.prod(shape), classes), np.float32)
    images = rng.uniform(0.35, 0.65, (count, *shape)).astype(np.float32)
    logits = affine(weights.astype(float), images)
    labels = logits.argmax(1)
    gaps = np.linalg.norm(
        weights[:, labels, None] - weights[:, None], {"linf": 1, "l2": 2}[norm], 0
    )
    margins = logits.max(1, keepdims=True) - logits
    distances = np.where(gaps > 0, margins / np.maximum(gaps, 1e-9), np.inf).min(1)
    return Classifier.from_function(Partial(affine, weights), classes), images, labels, distances


def assert_valid(result, classifier, images, labels, epsilon, norm):
    sizes = np.linalg.norm((result.adversarial - images).reshape(len(images), -1), ORDER[norm], 1)
    assert sizes.max() <= epsilon + 1e-6
    assert 0 <= result.adversarial.min() <= result.adversarial.max() <= 1
    np.testing.assert_array_equal(classifier(result.adversarial).argmax(1) == labels, result.robust)
    np.testing.assert_array_equal(result.adversarial[result.robust], images[result.robust])


@pytest.mark.parametrize(
    ("attack", "norm", "classes", "slack"),
    [
        ("pgd", "linf", 2, 0.01),
        ("pgd", "l2", 2, 0.01),
        ("apgd_ce", "linf", 2, 0.01),
        ("apgd_ce", "l2", 2, 0.01),
        ("apgd_dlr", "linf", 2, 0.01),
        ("apgd_t", "linf", 7, 0.02),
        ("apgd_t", "l2", 7, 0.02),
        ("fab_t", "linf", 7, 0.02),
        ("fab_t", "l2", 7, 0.02),
        ("square", "linf", 2, 0.05),  # Random search only approaches the optimum.
    ],
)
def test_attacks_reach_the_closed_form_optimum_of_a_linear_model(key, attack, norm, classes, slack):
    classifier, images, labels, distances = linear_problem(classes, norm)
    epsilon = float(np.median(distances))
    result = ad.evaluate(key, classifier, images, labels, attack, epsilon=epsilon, norm=norm)
    assert result.robust[distances > epsilon].all()
    assert not result.robust[distances < (1 - slack) * epsilon].any()
    assert_valid(result, classifier, images, labels, epsilon, norm)


@pytest.mark.parametrize("channels", [1, 3])
def test_square_in_l2_climbs_far_above_blind_guessing(key, channels):
    shape = (6, 7, channels)
    classifier, images, labels, distances = linear_problem(2, "l2", count=8, shape=shape)
    epsilon = 0.2
    examples = Example(jax.random.split(key, 8), jnp.asarray(images), Misclassify(labels))
    best = iterate(Square(L2(epsilon)), classifier, examples, 2000).best
    assert np.linalg.norm((best - images).reshape(8, -1), axis=1).max() <= epsilon + 1e-6

    def leads(points):
        logits = np.asarray(classifier(points))
        return logits[np.arange(8), labels] - logits[np.arange(8), 1 - labels]

    # The best change of length epsilon takes epsilon / distance of an image's lead away.
    share_of_optimum = (1 - leads(best) / leads(images)) * distances / epsilon
    directions = np.random.default_rng(0).standard_normal((8, 2000, np.prod(shape)))
    by_guessing = (directions[..., 0] / np.linalg.norm(directions, axis=-1)).max(1).mean()
    assert share_of_optimum.max() <= 1
    assert share_of_optimum.mean() > by_guessing + 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "attacks"), [("linf", "autoattack"), ("l2", "apgd_ce,fab_t")])
def test_one_channel_is_attacked_within_its_own_budget(key, norm, attacks):
    classifier, images, labels, distances = linear_problem(2, norm, shape=(6, 7, 1))
    epsilon = float(np.median(distances))
    settings = {"epsilon": epsilon, "norm": norm, "order": "independent"}
    result = ad.evaluate(key, classifier, images, labels, attacks, **settings)
    np.testing.assert_array_equal(result.robust, distances > epsilon)
    for survived in result.survived.values():
        assert not survived[distances < 0.95 * epsilon].any()
    assert_valid(result, classifier, images, labels, epsilon, norm)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [3, 12])
def test_autoattack_runs_with_few_classes_and_with_many(key, classes):
    classifier, images, labels, distances = linear_problem(classes, "linf")
    epsilon = float(np.median(distances))
    result = ad.autoattack(key, classifier, images, labels, epsilon, square_queries=50)
    np.testing.assert_array_equal(result.robust, distances > epsilon)
    assert [caveat.name for caveat in result.caveats] == ["a cut budget"]
    assert bool(result.notes) == (classes == 3)


@pytest.mark.parametrize(
    ("classes", "stage_count", "note"),
    [(2, 4, "plain margin"), (3, 5, "untargeted DLR"), (8, 16, "7 targets"), (12, 20, None)],
)
def test_autoattack_records_what_it_changes_for_few_classes(key, classes, stage_count, note):
    classifier, images, _, _ = linear_problem(classes, "linf")
    plan = Plan(ad.AttackConfig(), key, classifier, images)
    assert len(plan.stages()) == stage_count
    assert note in plan.notes()[0] if note else plan.notes() == ()


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.05), ("l2", 0.5)])
def test_the_headline_is_the_worst_case_and_saturated_images_stay_in_bounds(key, norm, epsilon):
    classifier, images, _, _ = linear_problem(7, norm)
    images = np.round(images)
    labels = np.array(classifier(images).argmax(1))
    labels[:3] = (labels[:3] + 1) % 7
    settings = {"epsilon": epsilon, "norm": norm, "square_queries": 30}
    alone = ad.autoattack(key, classifier, images, labels, order="independent", **settings)
    in_turn = ad.autoattack(key, classifier, images, labels, **settings)
    np.testing.assert_array_equal(alone.robust, np.all(list(alone.survived.values()), 0))
    np.testing.assert_array_equal(alone.adversarial, in_turn.adversarial)
    assert 0 < alone.robust.sum() < alone.survived["square"].sum() <= alone.benign.sum() == 37
    np.testing.assert_array_equal(alone.adversarial[:3], images[:3])
    assert_valid(alone, classifier, images, labels, epsilon, norm)


@pytest.mark.slow
def test_batch_sizes_1_7_and_64_give_the_same_images(key, monkeypatch):
    classifier, images, labels, distances = linear_problem(7, "linf", 70)
    results = []
    for size in (1, 7, 64):
        monkeypatch.setattr(stages, "default_batch_size", lambda shape, size=size: size)
        epsilon = float(np.median(distances))
        results.append(ad.evaluate(key, classifier, images, labels, "apgd_ce", epsilon=epsilon))
    for result in results[1:]:
        np.testing.assert_array_equal(result.robust, results[0].robust)
        np.testing.assert_allclose(result.adversarial, results[0].adversarial, atol=1e-6)


def test_broken_images_stop_costing_queries(key):
    count = 256 * jax.device_count()  # So that the robust quarter fills each device's batch.
    classifier, images, labels, distances = linear_problem(2, "linf", count)
    queries = []

    def counting(images):
        jax.debug.callback(lambda: queries.append(len(images)))
        return classifier.forward(images)

    epsilon = float(np.quantile(distances, 0.75))
    result = ad.evaluate(
        key, Classifier.from_function(counting, 2), images, labels, "apgd_ce", epsilon=epsilon
    )
    jax.effects_barrier()
    assert result.robust.sum() == count // 4
    assert count // 4 * 101 < sum(queries) < 0.4 * count * 101


def test_a_curve_follows_the_distances_to_the_boundary(key):
    classifier, images, labels, distances = linear_problem(2, "l2")
    budgets = np.quantile(distances, [0.2, 0.5, 0.8])
    result = ad.robustness_curve(key, classifier, images, labels, budgets, "apgd_ce", norm="l2")
    assert [survived.sum() for survived in result.survived.values()] == [32, 20, 8]


def test_apgd_checks_its_step_size_where_the_paper_does():
    assert np.flatnonzero(checkpoint_windows(100)).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


@given(st.integers(0, 999), st.floats(-30, 30), st.sampled_from([Linf(1.0), L2(1.0)]))
def test_fabs_projection_matches_a_root_finder(seed, height, norm):
    rng = np.random.default_rng(seed)
    point, normal = rng.uniform(-0.2, 1.2, SHAPE).clip(0, 1), rng.standard_normal(SHAPE) ** 3 / 3
    descent = -np.sign(height) * (np.sign(normal) if isinstance(norm, Linf) else normal)

    def move(length):
        return (point + length * descent).clip(0, 1) - point

    def left(length):
        return height + (normal * move(length)).sum()

    length = brentq(left, 0, 1e12, maxiter=999) if left(1e12) * height < 0 else 1e12
    got = jax.jit(onto_plane)(norm, jnp.float32(point), jnp.float32(normal), height)
    assert float((normal * got).sum()) == pytest.approx((normal * move(length)).sum(), abs=1e-3)
    assert float(norm.size(got)) == pytest.approx(
        float(norm.size(move(length))), rel=0.01, abs=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x * 255, y, {}), r"give pixels in \[0, 1\]"),
        (lambda x, y: ((x - 0.5) / 0.2, y, {}), "got values from -0.7"),
        (lambda x, y: (x.transpose(0, 3, 1, 2), y, {}), "channels-last"),
        (lambda x, y: (x, y + 1, {}), "classes are 0 to 1"),
        (lambda x, y: (x, np.eye(2)[y], {}), "one integer class index"),
        (lambda x, y: (x, y, {"epsilon": 8}), "as in 8/255"),
        (lambda x, y: (x, y, {"norm": "l1"}), "one of linf, l2"),
        (lambda x, y: (x, y, {"version": "plus"}), "standard or rand"),
        (lambda x, y: (x, y, {"eps": 0.1}), "unknown setting 'eps'"),
    ],
)
def test_bad_arguments_name_the_fix(key, change, message):
    classifier, images, labels, _ = linear_problem(2, "linf")
    images, labels, settings = change(images, labels)
    with pytest.raises(ValueError, match=message):
        ad.autoattack(key, classifier, images, labels, **settings)
