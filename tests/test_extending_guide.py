"""The examples in docs/development.md work, once each is registered as the page says."""

import importlib
import re
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import artifact_design as ad
import patch3d

pytestmark = pytest.mark.usefixtures("quick_compiling", "toy_augmentation")

PAGE = (Path(__file__).parents[1] / "docs/development.md").read_text("utf-8")
EXAMPLE = r'```python\n(.*?)```\s+Add `"(\w+)": (\w+)` to `(\w+)` in `(\S+)\.py`'

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8 * 8 * 3, 4), np.float32)
IMAGES = RNG.uniform(0.3, 0.7, (16, 8, 8, 3)).astype(np.float32)


def linear(images):
    return (images.reshape(len(images), -1) - 0.5) @ WEIGHTS


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    examples = re.findall(EXAMPLE, PAGE, re.DOTALL)
    assert len(examples) == 4
    for source, name, symbol, registry, file in examples:
        module = types.ModuleType(f"example_{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
        home = importlib.import_module(file.removesuffix("/__init__").replace("/", "."))
        monkeypatch.setitem(getattr(home, registry), name, getattr(module, symbol))


def is_demoted(images):
    top_two = np.argsort(linear(np.asarray(images)))[:, -2:]
    return (top_two != linear(IMAGES).argmax(1)[:, None]).all(1)


def test_the_new_attack_reaches_the_new_goal(key):
    classifier = patch3d.Classifier.from_function(linear, 4)
    labels = linear(IMAGES).argmax(1)
    result = ad.evaluate(key, classifier, IMAGES, labels, "fgsm", goal="demote", epsilon=0.02)
    assert 0 < result.robust.sum() < len(IMAGES)
    np.testing.assert_array_equal(is_demoted(result.adversarial), ~result.robust)


@pytest.mark.slow
def test_a_patch_learns_the_new_goal(key):
    classifier = patch3d.Classifier.from_function(linear, 4)
    settings = {"goal": "demote", "steps": 30, "batch_size": 8, "resolution": 4, "side": 5}
    losses = patch3d.optimize_patch(key, classifier, IMAGES, **settings).losses
    assert losses[-10:].mean() < losses[:5].mean()


@pytest.mark.slow
def test_the_new_defence_trains_the_new_architecture(tmp_path, train):
    flags = ["--experiment=stickers", "--defense=noise", "--architecture=tiny", "--steps=150"]
    attack = ["--attacks=fgsm", "--epsilon=1/255", "--train_epsilon=8/255", "--test_images=70"]
    metrics = train(tmp_path, *flags, *attack, "--batch_size=32", "--learning_rate=0.02")
    assert metrics["robust"]["value"] > 2 / 7  # Twice chance.
    logits = patch3d.load_classifier(tmp_path)(jax.numpy.zeros((1, 48, 48, 3)))
    assert logits.shape == (1, 7)
