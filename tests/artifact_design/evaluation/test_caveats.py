"""A figure that rests on a weak search, or on a broken model, says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from artifact_design.evaluation.caveats import accuracy_caveats
from artifact_design.evaluation.shortfalls import shortfalls

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8 * 8 * 3, 2), np.float32)
IMAGES = RNG.uniform(0.35, 0.65, (40, 8, 8, 3)).astype(np.float32)
MASK = np.arange(64).reshape(8, 8) < 2


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LINEAR = patch3d.Classifier.from_function(linear, 2)
LABELS = linear(IMAGES).argmax(1)
# Each image's distance to the boundary in Linf.
DISTANCES = np.abs(np.diff(linear(IMAGES))[:, 0]) / np.abs(np.diff(WEIGHTS)).sum()
EPSILON = float(np.median(DISTANCES))


def names(caveats):
    return [caveat.name for caveat in caveats]


@pytest.mark.parametrize(
    ("attacks", "settings", "expected"),
    [
        ("autoattack", {}, []),
        ("square,fab_t,apgd_t,apgd_ce,pgd", {"iterations": 200}, []),
        ("autoattack", {"iterations": 99}, ["a cut budget"]),
        ("autoattack", {"square_queries": 200}, ["a cut budget"]),
        ("autoattack", {"epsilon": 0}, ["no attack budget"]),
        ("apgd_ce,apgd_t", {}, ["a partial ensemble"]),
        ("autoattack_rand", {}, ["a partial ensemble"]),
        ("square", {"square_queries": 200}, ["a cut budget", "a search without gradients"]),
        ("roa", {}, ["one placement of the stickers"]),
        ("rp2", {}, []),
        ("rp2", {"iterations": 30}, ["a cut budget"]),
        (
            "rp2",
            {"printability": 1},
            ["a printability penalty"],
        ),
    ],
)
def test_each_shortfall_of_the_search_is_named(attacks, settings, expected):
    config = ad.AttackConfig(attacks=attacks, **settings)
    assert names(shortfalls(config, LINEAR, has_palette="printability" in settings)) == expected


def test_the_results_of_the_python_functions_carry_their_shortfalls(key):
    (warning,) = ad.evaluate(key, LINEAR, IMAGES, LABELS, "pgd").warnings
    assert "partial ensemble" in warning
    curve = ad.robustness_curve(key, LINEAR, IMAGES, LABELS, [0, EPSILON], "pgd")
    assert curve.warnings == (warning,)


def test_each_threat_has_the_figure_that_it_has_alone(key):
    digital = ad.evaluate(key, LINEAR, IMAGES, LABELS, "pgd", epsilon=EPSILON)
    stickers = ad.evaluate(key, LINEAR, IMAGES, LABELS, "roa", area=1 / 64)
    both = ad.evaluate(key, LINEAR, IMAGES, LABELS, "pgd,roa", epsilon=EPSILON, area=1 / 64)
    np.testing.assert_array_equal(both.by_threat["digital"], DISTANCES > EPSILON)
    np.testing.assert_array_equal(both.by_threat["stickers"], stickers.robust)
    np.testing.assert_array_equal(both.robust, digital.robust & stickers.robust)
    assert (digital.robust != stickers.robust).any()
    np.testing.assert_array_equal(LINEAR(both.adversarial).argmax(1) == LABELS, both.robust)


def test_l2_has_a_default_budget_of_its_own(key):
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, "pgd", norm="l2")
    distances = np.abs(np.diff(linear(IMAGES))[:, 0]) / np.linalg.norm(np.diff(WEIGHTS))
    np.testing.assert_array_equal(result.robust, distances > 0.5)
    assert (distances > 8 / 255).any() and not result.robust.any()
    assert ad.AttackConfig(norm="l2").epsilon == ad.PGDDefense(norm="l2").epsilon == 0.5
    assert ad.AttackConfig(epsilon=0.01).updated({"norm": "l2"}).epsilon == 0.5
    assert ad.AttackConfig(epsilon=0.01).updated({"norm": "linf"}).epsilon == 0.01


def test_a_background_class_is_recognised_by_its_shift():
    labels = np.arange(40) * 20
    (caveat,) = accuracy_caveats(labels + 1, labels, [str(i) for i in range(1001)])
    assert caveat.name == "accuracy near chance"
    assert "0 of 40" in caveat.explanation and "probably has a background" in caveat.explanation


@pytest.mark.parametrize(("classes", "count"), [(2, 40), (2, 1000), (7, 28), (43, 200), (1000, 24)])
def test_guessing_is_nearly_always_flagged_and_a_fair_model_nearly_never(classes, count):
    rng, class_names = np.random.default_rng(0), [str(i) for i in range(classes)]
    flagged = {"guessing": 0, "fair": 0}
    for _ in range(200):
        labels, guesses = rng.integers(0, classes, (2, count))
        fair = np.where(rng.random(count) < 0.75, labels, guesses)
        flagged["guessing"] += bool(accuracy_caveats(guesses, labels, class_names))
        flagged["fair"] += bool(accuracy_caveats(fair, labels, class_names))
    assert flagged["guessing"] >= 190
    assert flagged["fair"] <= 4


def test_a_class_that_is_never_recognised_is_named():
    labels = np.arange(70) % 7
    (caveat,) = accuracy_caveats(np.where(labels == 3, 4, labels), labels, list("abcdefg"))
    assert caveat.name == "a collapsed class"
    assert "'d' (0 of 10)" in caveat.explanation


@pytest.mark.parametrize(
    "output",
    [
        lambda logits: jax.nn.softmax(logits).astype(jnp.float16),
        lambda logits: jax.nn.softmax(logits.astype(jnp.bfloat16)),
        lambda logits: jax.nn.softmax(logits.astype(jnp.bfloat16)).astype(jnp.float32),
        lambda logits: jnp.floor(255 * jax.nn.softmax(logits)) / 256,
        jax.nn.sigmoid,
    ],
)
def test_probabilities_are_noticed_in_every_precision(key, output):
    classifier = patch3d.Classifier.from_function(lambda x: output(linear(x)), 2)
    result = ad.evaluate(key, classifier, IMAGES, LABELS, "pgd", iterations=1)
    assert "probabilities in place of logits" in names(result.caveats)


def test_half_precision_alone_raises_no_alarm(key):
    classifier = patch3d.Classifier.from_function(lambda x: linear(x).astype(jnp.bfloat16), 2)
    result = ad.evaluate(key, classifier, IMAGES, LABELS, "pgd", epsilon=EPSILON / 2)
    assert names(result.caveats) == ["a partial ensemble"]


def test_a_success_that_only_rounding_gave_does_not_end_the_attack(key):
    def rounding_against_the_label(images):
        """As on an accelerator, the attack's passes differ from the float32 one that judges."""
        is_judged = jax.config.values["jax_default_matmul_precision"] == "float32"
        logits = linear(images)
        return logits if is_judged else logits + jnp.array([0, 1.0])

    classifier = patch3d.Classifier.from_function(rounding_against_the_label, 2)
    first = LABELS == 0
    result = ad.evaluate(key, classifier, IMAGES[first], LABELS[first], "pgd", epsilon=EPSILON)
    np.testing.assert_array_equal(result.robust, DISTANCES[first] > EPSILON)
    assert not result.robust.all()


@pytest.mark.parametrize(
    ("attacks", "settings"),
    [
        ("roa", {"sticker_colors": "black_and_white"}),
        ("roa", {"epsilon": 8 / 255}),
        ("rp2_4", {"norm": "l2"}),
        ("rp2_4", {"printability": 2}),
        ("rp2_4", {"palette": np.eye(3), "sticker_colors": "black_and_white"}),
        ("rp2", {"area": 0.1, "mask": MASK}),
        ("pgd", {"area": 0.3}),
        ("pgd", {"square_queries": 7}),
        ("pgd", {"universal_target": "1"}),
        ("square", {"iterations": 3}),
    ],
)
def test_a_keyword_that_the_attacks_would_ignore_is_refused(key, attacks, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} has no effect"):
        ad.evaluate(key, LINEAR, IMAGES, LABELS, attacks, **settings)


def test_keywords_override_a_config_and_are_checked_against_it(key):
    config = ad.AttackConfig(attacks="pgd", epsilon=EPSILON)
    result = ad.evaluate(key, LINEAR, IMAGES, LABELS, config=config)
    np.testing.assert_array_equal(result.robust, DISTANCES > EPSILON)
    with pytest.raises(ValueError, match="area has no effect"):
        ad.evaluate(key, LINEAR, IMAGES, LABELS, config=config, area=0.3)


def test_a_keyword_that_training_or_a_curve_would_ignore_is_refused(key):
    with pytest.raises(ValueError, match="weight_decay has no effect"):
        ad.train_classifier(key, ad.load_standard(), defense="ibp", weight_decay=0.5)
    with pytest.raises(ValueError, match="color_attack_steps has no effect"):
        ad.optimize_colors(key, ad.load_standard(), defense="plain", color_attack_steps=2)
    with pytest.raises(ValueError, match="epsilon has no effect"):
        ad.robustness_curve(key, LINEAR, IMAGES, LABELS, [0.1, 0.2], epsilon=0.3)
