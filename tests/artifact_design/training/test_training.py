import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import artifact_design as ad
from artifact_design.defenses.training import DEFENSES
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


@pytest.fixture(autouse=True)
def tiny_network(monkeypatch):
    def tiny(layers, x, classes):
        return layers.dense(layers.relu(layers.conv(x, "conv", "bn", 4, 1)), "fc", classes)

    monkeypatch.setitem(architectures.ARCHITECTURES, "small_cnn", tiny)
    yield
    jax.clear_caches()


def trainer(key, source, defense, **settings):
    toy = {"architecture": "small_cnn", "steps": 200, "batch_size": 16, "learning_rate": 0.01}
    config = ad.TrainConfig().updated({"defense": defense, **toy, **settings})
    return Trainer.create(key, source, "ab", config)


def fitted(trainer):
    return trainer.advance(trainer.start(), trainer.steps)


def test_every_defence_is_more_robust_than_plain_training(key):
    digital = {"epsilon": 0.05, "attack_steps": 2}
    physical = {"area": 0.04, "attack_steps": 2, "reach": 1, "training_stride": 4}
    for names, source, threat in [
        (DEFENSES.keys() - {"plain", "doa", "joint", "ibp"}, Shortcut(), digital),
        (["ibp"], Shortcut(), {"epsilon": 0.05}),
        (["doa", "joint"], Shortcut(1.0), physical),
    ]:
        judge = trainer(jax.random.key(1), source, min(names), **threat)
        scores = {
            name: float(
                judge.validate(fitted(trainer(key, source, name, **own)).classifier)[0].mean()
            )
            for name, own in [("plain", {}), *((name, threat) for name in names)]
        }
        assert all(scores[name] > scores["plain"] + 0.2 for name in names), scores


def test_score_averages_the_weights_and_validation_keeps_the_best_average(key):
    own = trainer(
        key, Shortcut(), "score", steps=40, attack_steps=1, validations=4, validation_steps=1
    )
    state, average, candidates = own.start(), 0, []
    for step in range(40):
        state = own.advance(state, 1)
        kept = 0 if step < 1 else step / (9 + step)
        average = kept * average + (1 - kept) * np.asarray(state.live["params"]["fc"]["kernel"])
        if step % 10 == 9:
            score = own.validate(dataclasses.replace(state, best=None).classifier)[0].mean()
            candidates.append((float(score), step, average))
    np.testing.assert_array_equal(
        state.average["batch_stats"]["bn"]["var"], state.live["batch_stats"]["bn"]["var"]
    )
    score, _, expected = max(candidates)
    assert state.best[1] == score
    np.testing.assert_allclose(state.variables["params"]["fc"]["kernel"], expected, atol=1e-6)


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


def test_a_setting_of_another_defence_is_refused():
    with pytest.raises(ValueError, match="unknown setting 'beta'"):
        ad.TrainConfig().updated({"defense": "pgd", "beta": 3})
