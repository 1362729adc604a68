import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
from artifact_design.training.batched import fit_in_memory, train_together
from artifact_design.training.trainer import Trainer
from patch3d.core.pytree import pytree
from patch3d.models.networks import architectures

pytestmark = pytest.mark.usefixtures("quick_compiling")

SIDE = 10
CHECKS = np.indices((SIDE, SIDE, 3)).sum(0) % 2 - 0.5


@pytree
class Shortcut:
    """Brightness tells the class nine times in ten. A faint pattern always does, but is fragile.

    With `spot`, the shortcut is one bright corner instead, which a sticker can forge.
    """

    spot: float = 0.0
    image_size = (SIDE, SIDE)
    epoch_size = 100

    def batch(self, key, size):
        label_key, level_key, noise_key = jax.random.split(key, 3)
        labels = jax.random.randint(label_key, (size,), 0, 2)
        signs = (2.0 * labels - 1)[:, None, None, None]
        level = 0.13 * signs + 0.08 * jax.random.normal(level_key, signs.shape)
        level = 0.5 + level * (1 - 0.7 * self.spot)
        corner = (np.indices((SIDE, SIDE, 1)).max(0) < 2) - 0.04
        shortcut = 0.04 * CHECKS * (1 - self.spot) + 0.3 * corner * self.spot
        noise = 0.01 * jax.random.normal(noise_key, (size, SIDE, SIDE, 3))
        return (level + signs * shortcut + noise).clip(0, 1), labels

    def validation(self, key):
        return self.batch(key, 64)


@pytest.fixture(autouse=True, scope="module")
def tiny_network():
    def tiny(layers, x, classes):
        return layers.dense(layers.relu(layers.conv(x, "conv", "bn", 4, 1)), "fc", classes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(architectures.ARCHITECTURES, "small_cnn", tiny)
        yield
    jax.clear_caches()


def trainer(key, source, defense, **settings):
    toy = {"architecture": "small_cnn", "steps": 200, "batch_size": 16, "learning_rate": 0.01}
    config = ad.TrainConfig().updated({"defense": defense, **toy, **settings})
    return Trainer.create(key, source, "ab", config)


def fitted(trainer):
    return trainer.advance(trainer.start(), trainer.steps)


CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T.astype(np.float32)  # Of the RGB cube.
EPSILON = 0.05
DIGITAL = {"epsilon": EPSILON, "attack_steps": 2}
PHYSICAL = {"area": 0.04, "attack_steps": 2, "reach": 1, "training_stride": 2}


def exhaustive_accuracy(classifier, source, threat):
    """Robust accuracy under an attack without gradients, which shares no code with training's.

    The tiny network is a sum over pixels, so each pixel's worst colour can be found alone. It is
    sought among the corners of the Linf ball or, for a sticker of 2 x 2 pixels, of the RGB cube.
    The sticker is tried at every position.
    """
    images, labels = map(np.asarray, source.batch(jax.random.key(1), 64))
    robust = []
    for image, label in zip(images, labels, strict=True):
        if threat == "linf":
            options = (image + EPSILON * (2 * CORNERS[:, None, None] - 1)).clip(0, 1)
        else:
            options = np.broadcast_to(CORNERS[:, None, None], (8, *image.shape))
        one_pixel = np.eye(SIDE**2, dtype=bool).reshape(-1, 1, SIDE, SIDE, 1)
        trials = np.where(one_pixel, options, image).reshape(-1, *image.shape)
        logits = np.asarray(classifier(trials))
        harm = (logits[:, 1 - label] - logits[:, label]).reshape(SIDE, SIDE, 8)
        worst = np.take_along_axis(options, harm.argmax(-1)[None, :, :, None], 0)[0]
        if threat == "sticker":
            windows = np.lib.stride_tricks.sliding_window_view(harm.max(-1), (2, 2)).sum((2, 3))
            top, left = np.unravel_index(windows.argmax(), windows.shape)
            box = np.s_[top : top + 2, left : left + 2]
            sticker, worst = worst[box], image.copy()
            worst[box] = sticker
        robust.append((np.asarray(classifier(np.stack([image, worst]))).argmax(1) == label).all())
    return np.mean(robust)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("defense", "settings", "threats"),
    [
        ("pgd", DIGITAL, ["linf"]),
        ("trades", DIGITAL, ["linf"]),
        ("score", DIGITAL, ["linf"]),
        ("dajat", DIGITAL, ["linf"]),
        ("ibp", {"epsilon": EPSILON}, ["linf"]),
        ("doa", PHYSICAL, ["sticker"]),
        pytest.param(
            "joint",
            PHYSICAL | {"epsilon": EPSILON, "digital_steps": 2},
            ["linf", "sticker"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_defence_beats_plain_training_under_an_attack_that_it_never_saw(
    key, defense, settings, threats
):
    for threat in threats:
        source = Shortcut(spot=float(threat == "sticker"))
        plain = fitted(trainer(key, source, "plain")).classifier
        defended = fitted(trainer(key, source, defense, **settings)).classifier
        baseline = exhaustive_accuracy(plain, source, threat)
        assert exhaustive_accuracy(defended, source, threat) > baseline + 0.2, threat


@pytest.mark.slow
def test_score_averages_the_weights_and_validation_keeps_the_best_average(key):
    scoring = trainer(
        key, Shortcut(), "score", steps=40, attack_steps=1, validations=4, validation_steps=1
    )
    state, average, candidates = scoring.start(), 0, []
    for step in range(40):
        state = scoring.advance(state, 1)
        kept = 0 if step < 1 else step / (9 + step)
        average = kept * average + (1 - kept) * np.asarray(state.live["params"]["fc"]["kernel"])
        if step % 10 == 9:
            score = scoring.validate(dataclasses.replace(state, best=None).classifier)[0].mean()
            candidates.append((float(score), step, average))
    np.testing.assert_array_equal(
        state.average["batch_stats"]["bn"]["var"], state.live["batch_stats"]["bn"]["var"]
    )
    score, _, expected = max(candidates)
    assert state.best[1] == score
    np.testing.assert_allclose(state.variables["params"]["fc"]["kernel"], expected, atol=1e-6)


@pytest.mark.slow
def test_models_trained_together_equal_those_trained_alone():
    trainers = [
        trainer(jax.random.key(s), Shortcut(float(s)), "pgd", steps=5, attack_steps=1)
        for s in (0, 1)
    ]
    for together, alone in zip(
        train_together("", trainers, fit_in_memory), map(fitted, trainers), strict=True
    ):
        np.testing.assert_allclose(together.losses, alone.losses, rtol=1e-4)
        np.testing.assert_allclose(
            *(s.variables["params"]["fc"]["kernel"] for s in (together, alone)), atol=1e-5
        )


@pytest.mark.parametrize(
    ("defense", "rates"),
    [
        # A constant gradient moves SGD by ten times its rate, and Adam by its rate.
        ("score", {50: 0.994, 1025: 0.5, 1999: 2.5e-5}),
        ("trades", {1900: 1.0, 1999: 0.1}),
        ("dajat", {1000: 1.0}),
        ("doa", {200: 0.3, 400: 0.03, 461: 0.0025, 499: 0.01}),
    ],
)
def test_each_recipe_has_its_schedule(defense, rates):
    optimizer = ad.TrainConfig().updated({"defense": defense, "steps": 2000}).optimizer()

    def step(state, _):
        update, state = optimizer.update(jnp.ones(()), state, jnp.zeros(()))
        return state, -update

    _, moves = jax.lax.scan(step, optimizer.init(jnp.zeros(())), length=2000)
    np.testing.assert_allclose(moves[np.array(list(rates))], list(rates.values()), rtol=0.03)
