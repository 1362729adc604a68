import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
import patch3d
from patch3d.models.networks.trainable import Trainable

pytestmark = pytest.mark.usefixtures("quick_compiling")

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((108, 2), np.float32)
IMAGES = (RNG.integers(90, 166, (24, 6, 6, 3)) / 255).astype(np.float32)


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


LABELS = linear(IMAGES).argmax(1)


def attack(function, attacks="apgd_ce,square", **options):
    classifier = patch3d.Classifier.from_function(function, 2, **options)
    settings = {"epsilon": 4 / 255, "iterations": 20}
    settings |= {"square_queries": 200} if "square" in attacks else {}
    return ad.evaluate(jax.random.key(0), classifier, IMAGES, LABELS, attacks, **settings)


def about_the_model(result):
    """The warnings, less the two that these tests' short attacks always bring."""
    shortfalls = {"a cut budget", "a partial ensemble"}
    return [caveat.explanation for caveat in result.caveats if caveat.name not in shortfalls]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (linear, []),
        (lambda x: jax.nn.log_softmax(linear(x)), []),
        (lambda x: jax.nn.softmax(linear(x)), ["softmax"]),
        (lambda x: linear(jnp.round(x * 255) / 255), ["zero gradient", "gradient masking"]),
        (lambda x: linear(2 * jax.lax.stop_gradient(x) - x), ["gradient masking"]),
        (lambda x: linear(x + jnp.sqrt(x - x)), ["not finite", "gradient masking"]),
        (lambda x: linear(x) + 0.01 * RNG.standard_normal((len(x), 2), np.float32), ["randomised"]),
    ],
)
def test_each_way_of_misleading_the_attacks_gets_its_warning(function, expected):
    warnings = about_the_model(attack(function))
    assert len(warnings) == len(expected), warnings
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


def test_nan_never_counts_as_robust():
    # argmax takes NaN for class 0, so without care these would all count as correct.
    def fragile(images):
        clean = (jnp.abs(images * 255 - jnp.round(images * 255)) < 1e-3).all((1, 2, 3))
        return jnp.where(clean[:, None], linear(images), jnp.nan)

    result = attack(fragile, "apgd_ce")
    assert (LABELS == 0).any()
    assert result.benign.all()
    assert not result.robust.any()
    assert any("NaN on 24 of 24" in warning for warning in result.warnings)


@pytest.mark.slow
def test_a_model_left_in_training_mode_is_flagged(key, random_model, photos):
    spec, variables = random_model("small_cnn")
    before, images = jax.tree.map(np.copy, variables), photos(48, 48)

    def warnings(training):
        def forward(x):
            return Trainable(spec).apply(variables, x, training, mutable="batch_stats")[0]

        classifier = patch3d.Classifier.from_function(forward, 5)
        labels = np.asarray(classifier(images).argmax(1))
        return about_the_model(ad.evaluate(key, classifier, images, labels, "pgd", iterations=1))

    assert "training mode" in warnings(True)[0]
    assert warnings(False) == []
    jax.tree.map(np.testing.assert_array_equal, variables, before)


@pytest.mark.slow
def test_the_rand_version_averages_noise_out_of_the_gradient():
    def noisy_gradient(key, images):
        noise = 8 * jax.random.normal(key, images.shape)
        return linear(images + noise * (images - jax.lax.stop_gradient(images)))

    exact = attack(linear).robust.sum()
    single = attack(noisy_gradient, "apgd_ce,apgd_dlr", randomized=True)
    averaged = attack(noisy_gradient, "autoattack_rand", randomized=True)
    assert exact <= averaged.robust.sum() < single.robust.sum()
    assert "randomised" in averaged.warnings[0]
