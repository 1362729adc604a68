"""Each loss against a few lines of NumPy, on a model small enough to write out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

import artifact_design as ad
from artifact_design.defenses.training.dajat import View
from artifact_design.defenses.training.recipe import Batch
from patch3d.models.description import Inputs
from patch3d.models.networks import architectures
from patch3d.models.networks.network import ModelSpec
from patch3d.victims.preprocessing import Preprocessing

pytestmark = pytest.mark.usefixtures("quick_compiling")

EPSILON, RNG = 8 / 255, np.random.default_rng(0)
IMAGES, LABELS = RNG.uniform(0.2, 0.8, (6, 4, 4, 3)).astype("f"), np.arange(6) % 2
KERNEL, HEAD = RNG.normal(size=(1, 1, 3, 1)).astype("f"), RNG.normal(0, 0.4, (16, 2)).astype("f")
VARIABLES = {
    "params": {
        "conv": {"kernel": KERNEL},
        "bn": {"scale": np.ones(1, "f"), "bias": np.zeros(1, "f")},
        "fc": {"kernel": HEAD, "bias": np.zeros(2, "f")},
    },
    "batch_stats": {"bn": {"mean": np.zeros(1, "f"), "var": np.ones(1, "f")}},
}
# In inference mode the model is linear, so every attack ends at a corner along this direction.
TOWARDS_ONE = np.sign((HEAD[:, 1] - HEAD[:, 0]).reshape(4, 4, 1) * KERNEL.ravel())


@pytest.fixture(autouse=True)
def spec(monkeypatch):
    def linear(layers, x, classes):
        return layers.dense(layers.conv(x, "conv", "bn", 1, 1), "fc", classes)

    monkeypatch.setitem(architectures.ARCHITECTURES, "linear", linear)
    return ModelSpec("linear", Inputs(("a", "b"), Preprocessing((4, 4)), (0,), (1,)))


def probabilities(images, kernel=KERNEL, head=HEAD, scale=1):
    maps = (images @ kernel.ravel()).reshape(len(images), -1).astype(float)
    return softmax(scale * (maps - maps.mean()) / np.sqrt(maps.var() + 1e-5) @ head, -1)


def cross_entropy(p):
    return -np.log(p[range(6), LABELS]).mean()


def trades(p, q, beta):
    return cross_entropy(p) + beta * rel_entr(p, q).sum(1).mean()


def loss(defense, spec, key, dtype="f"):
    variables, images = jax.tree.map(lambda x: jnp.asarray(x, dtype), (VARIABLES, IMAGES))
    batch = Batch(key, images, jnp.asarray(LABELS), progress=jnp.ones(()))
    return jax.jit(lambda: defense.loss(spec, variables, batch)[0])()


def corners():
    """A divergence grows both ways, so each image may end at either corner."""
    signs = 1 - 2 * np.indices((2,) * 6).reshape(6, -1).T
    return [probabilities(IMAGES + EPSILON * s[:, None, None, None] * TOWARDS_ONE) for s in signs]


def test_plain_and_pgd(spec, key):
    assert loss(ad.PlainTraining(), spec, key) == pytest.approx(
        cross_entropy(probabilities(IMAGES)), 1e-5
    )
    worst = IMAGES + EPSILON * (1 - 2 * LABELS)[:, None, None, None] * TOWARDS_ONE
    assert loss(ad.PGDDefense(), spec, key) == pytest.approx(
        cross_entropy(probabilities(worst)), 1e-5
    )


def test_trades_and_score(spec, key):
    p = probabilities(IMAGES)
    expected = {
        ad.TRADESDefense(): [trades(p, q, 6) for q in corners()],
        ad.SCOREDefense(): [
            (((p - np.eye(2)[LABELS]) ** 2).sum() + 4 * ((q - p) ** 2).sum()) / 6 for q in corners()
        ],
    }
    for defense, values in expected.items():
        with jax.enable_x64():  # Float32's own rounding is about as large as the tolerance.
            found = float(loss(defense, spec, key, float))
        assert np.abs(np.array(values) - found).min() < 3e-6


def test_doa(spec, key):
    def worst(image, label):
        wanted, options = (1 - 2 * label) * TOWARDS_ONE, []
        for row, col in np.ndindex(2, 2):
            grey, box = image.copy(), np.s_[row : row + 2, col : col + 2]
            grey[box] = 0.5
            logits = (grey @ KERNEL.ravel()).ravel() @ HEAD
            grey[box] += 0.3 * wanted[box]
            options.append((logits[1 - label] - logits[label], grey))
        return max(options, key=lambda option: option[0])[1]

    expected = cross_entropy(probabilities(np.stack(list(map(worst, IMAGES, LABELS)))))
    assert loss(ad.DOADefense(area=0.25, training_stride=1), spec, key) == pytest.approx(
        expected, 1e-5
    )


def test_dajat(spec):
    pairs = [View(*jnp.asarray(RNG.random((2, 6, 4, 4, 3), "f"))) for _ in range(3)]
    defense = ad.DAJATDefense(weight_perturbation=0.05)
    variables = defense.with_training_layers(VARIABLES)
    variables["params"]["augmented:bn"] = {"scale": np.full(1, 2, "f"), "bias": np.zeros(1, "f")}
    labels = jnp.asarray(LABELS)
    got, statistics = jax.jit(lambda: defense.loss_on(spec, variables, pairs, labels, 1.0))()
    pairs = jax.tree.map(np.asarray, pairs)

    def perturbed(name, weights):
        def base(w):
            return trades(*(probabilities(x, **{name: w}) for x in pairs[0]), 11)

        steps = 1e-5 * np.eye(weights.size).reshape(-1, *weights.shape)
        slope = np.reshape([base(weights + s) - base(weights - s) for s in steps], weights.shape)
        return weights + 0.05 * np.linalg.norm(weights) * slope / np.linalg.norm(slope)

    weights = perturbed("kernel", KERNEL), perturbed("head", HEAD)
    views = [
        [probabilities(x, *weights, scale) for x in pair]
        for pair, scale in zip(pairs, (1, 2, 2), strict=True)
    ]
    mixture = np.mean([p for p, _ in views], 0)
    expected = np.mean(
        [trades(p, q, 11) + 2 * rel_entr(p, mixture).sum(1).mean() for p, q in views]
    )
    assert got == pytest.approx(expected, 1e-4)
    means = [(x @ weights[0].ravel()).mean() for x in pairs[0]]
    assert statistics["bn"]["mean"][0] == pytest.approx(0.09 * means[0] + 0.1 * means[1], 1e-3)
