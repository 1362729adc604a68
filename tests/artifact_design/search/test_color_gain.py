"""The project's claim for signs: searched colours make a model trained on them more robust.

This is one seed of a very small network, on four triangular signs of 24 x 24 pixels. The search
starts from grey, so that all of the gain is due to its steps. The default start, `spread`, already
gives distinct colours, and the test does not show that the steps improve on that one.
"""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.stats import binomtest

import artifact_design as ad
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from patch3d.models.networks.architectures import ARCHITECTURES

EPSILON = 4 / 255
TRAINING = ad.TrainConfig(
    architecture="small_cnn",
    steps=600,
    batch_size=32,
    learning_rate=0.02,
    defense=ad.PGDDefense(epsilon=EPSILON, attack_steps=1),
)
SEARCH = ad.ColorConfig(
    color_start="grey",
    color_iterations=30,
    color_step=0.04,
    color_images=8,
    color_attack_steps=1,
    training=TRAINING,
)


@pytest.fixture(autouse=True)
def two_convolutions(monkeypatch):
    def network(layers, x, classes):
        x = layers.relu(layers.conv(x, "conv1", "bn1", 8, 3, 2))
        x = layers.relu(layers.conv(x, "conv2", "bn2", 16, 3, 2))
        return layers.dense(x, "fc", classes)

    monkeypatch.setitem(ARCHITECTURES, "small_cnn", network)
    yield
    jax.clear_caches()


def at_half_size(scenes):
    backgrounds = np.asarray(scenes.backgrounds)
    shapes, count, height, width, _ = backgrounds.shape
    halved = backgrounds.reshape(shapes, count, height // 2, 2, width // 2, 2, 3).mean((3, 5))
    return dataclasses.replace(
        scenes, backgrounds=jax.numpy.asarray(halved), blurs=scenes.blurs / 2
    )


@pytest.mark.slow
def test_the_colour_search_raises_robust_accuracy(key):
    original = ad.Standard("triangles", ad.load_standard().signs[3:])
    scenes = at_half_size(ad.load_scenes("paper", original))
    result = ad.optimize_colors(key, original, scenes, config=SEARCH)

    def robust(standard):
        """Which images in held-out scenes withstand APGD-T, on a new model of this standard.

        Every standard gets the same first weights, training draws, scenes and augmentations.
        """
        classifier = ad.train_classifier(key, standard, scenes, config=TRAINING).classifier
        test = render_split(jax.random.key(9), Synthesizer.create(standard, scenes), "test", 240)
        return ad.evaluate(
            key, classifier, test.images, test.labels, "apgd_t", epsilon=EPSILON, iterations=10
        ).robust

    searched = robust(result.standard)
    for name, standard in [
        ("original", original),
        ("start", original.with_colors(result.history[0])),
    ]:
        baseline = robust(standard)
        won = int((searched & ~baseline).sum())
        lost = int((baseline & ~searched).sum())
        print(f"{name}: {baseline.mean():.3f} -> {searched.mean():.3f}, won {won}, lost {lost}")
        assert searched.mean() > baseline.mean() + 0.1, name
        # A sign test on the pairs of images. It speaks for these scenes, not for all.
        assert binomtest(won, won + lost, alternative="greater").pvalue < 0.001, name
