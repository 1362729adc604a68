"""Our AutoAttack against pyautoattack, on the same weights and images.

    python -m benchmarks.strength --gtsrb_arrays=FOLDER

FOLDER holds GTSRB at 48 pixels as `train48.npz` and `test48_part1.npz`, each
with `images` and `labels`. Without it, only the synthetic model is compared.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import artifact_design as ad
from artifact_design.attacks.registry import ENSEMBLES
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.trainer import Source, Trainer
from benchmarks.attack_baselines import autoattack
from benchmarks.torch_models import Mode
from patch3d import Classifier
from patch3d.core.pytree import pytree

ATTACKS = ENSEMBLES["autoattack"]
EPSILONS = {"linf": 8 / 255, "l2": 0.5}
MODELS = ("synthetic", "gtsrb10", "gtsrb43")


class Problem(NamedTuple):
    """A trained model, and the images on which both libraries attack it."""

    name: str
    classifier: Classifier
    images: np.ndarray
    labels: np.ndarray


@pytree
class _Arrays:
    images: Array
    labels: Array

    @property
    def image_size(self) -> tuple[int, int]:
        return self.images.shape[1], self.images.shape[2]

    @property
    def epoch_size(self) -> int:
        return len(self.labels)

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        raise ValueError("the benchmark's models keep their last weights")

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        chosen = jax.random.randint(key, (size,), 0, len(self.labels))
        return self.images[chosen], self.labels[chosen]


def _trained(source: Source, classes: int, steps: int) -> Classifier:
    settings = {"architecture": "small_cnn", "steps": steps, "batch_size": 64, "attack_steps": 2}
    config = ad.TrainConfig().updated(settings)
    trainer = Trainer(jax.random.key(0), source, tuple(map(str, range(classes))), config)
    return trainer.advance(trainer.start(), steps).classifier


def synthetic_problem(count: int, size: int, steps: int) -> Problem:
    """`count` synthetic signs of `size` pixels, and a model trained on others for `steps`."""
    scenes = ad.generate_scenes(jax.random.key(0), 2, size)
    synthesizer = Synthesizer.create(ad.load_standard(), scenes)
    test = render_split(jax.random.key(1), synthesizer, "test", count)
    name = f"gtsrb7, 7 classes, {size} px"
    return Problem(name, _trained(synthesizer, 7, steps), test.images, test.labels)


def _gtsrb_problem(folder: Path, classes: list[int], count: int, size: int, steps: int) -> Problem:
    def load(name: str) -> tuple[np.ndarray, np.ndarray]:
        with np.load(folder / name) as data:
            images, labels = data["images"], data["labels"]
        kept = np.isin(labels, classes)
        cell = 48 // size
        small = images[kept].reshape(-1, size, cell, size, cell, 3).mean((2, 4), dtype=np.float32)
        return small / 255, np.searchsorted(classes, labels[kept])

    images, labels = load("train48.npz")
    classifier = _trained(_Arrays(jnp.asarray(images), jnp.asarray(labels)), len(classes), steps)
    images, labels = load("test48_part1.npz")
    name = f"GTSRB, {len(classes)} classes, {size} px"
    return Problem(name, classifier, images[:count], labels[:count])


def ours(
    problem: Problem, norm: str, epsilon: float, seed: int, **settings: Any
) -> ad.AttackResult:
    """Every attack on every correctly classified image."""
    config = ad.AttackConfig(norm=norm, epsilon=epsilon, order="independent")
    key = jax.random.key(seed)
    return ad.autoattack(
        key, problem.classifier, problem.images, problem.labels, config=config, **settings
    )


def reference(
    problem: Problem, norm: str, epsilon: float, seed: int, attack: str, square_queries: int = 5000
) -> np.ndarray:
    """Which images survive one of pyautoattack's attacks, with the standard version's settings."""
    config = ad.AttackConfig(
        attacks=(attack,), norm=norm, epsilon=epsilon, square_queries=square_queries
    )
    run = autoattack(
        problem.classifier, problem.images, problem.labels, config, Mode("eager"), seed
    )
    return run()


def _range_over_seeds(survived: Any) -> str:
    """The lowest and highest accuracy in percent, of booleans (seeds, images)."""
    accuracies = 100 * survived.mean(-1)
    return "-".join(dict.fromkeys(f"{end:.1f}" for end in (accuracies.min(), accuracies.max())))


def _row(problem: Problem, norm: str, epsilon: float, seeds: int) -> str:
    """An ensemble's survivors are the images that survive each of its attacks."""
    results = [ours(problem, norm, epsilon, seed) for seed in range(seeds)]

    def their_survivors(attack: str) -> list[np.ndarray]:
        if attack == "fab_t":  # It draws no random numbers, so one run serves every seed.
            return [reference(problem, norm, epsilon, 0, attack)] * seeds
        return [reference(problem, norm, epsilon, seed, attack) for seed in range(seeds)]

    # Both are shaped (attacks, seeds, images).
    mine = np.array([[result.survived[attack] for result in results] for attack in ATTACKS])
    theirs = np.array([their_survivors(attack) for attack in ATTACKS])
    pairs = [(mine.all(0), theirs.all(0)), *zip(mine, theirs, strict=True)]
    cells = [" / ".join(map(_range_over_seeds, pair)) for pair in pairs]
    benign = f"{100 * results[0].benign.mean():.1f}"
    return "| " + " | ".join([problem.name, norm, benign, *cells]) + " |"


def _problem(name: str, folder: Path, count: int) -> Problem:
    if name == "synthetic":
        return synthetic_problem(count, 16, 1500)
    if name == "gtsrb10":
        return _gtsrb_problem(folder, [1, 9, 10, 14, 16, 23, 25, 28, 29, 38], count, 16, 1500)
    return _gtsrb_problem(folder, list(range(43)), count, 16, 3000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gtsrb_arrays", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--norms", nargs="+", choices=EPSILONS, default=EPSILONS)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("Accuracy in percent as ours / pyautoattack's, each from its lowest to its highest seed.")
    print(
        "| Model | Norm | Benign | AutoAttack | " + " | ".join(ATTACKS) + " |\n" + "|---" * 8 + "|"
    )
    for name in options.models or (MODELS if options.gtsrb_arrays else MODELS[:1]):
        problem = _problem(name, options.gtsrb_arrays, options.images)
        for norm in options.norms:
            print(_row(problem, norm, EPSILONS[norm], options.seeds), flush=True)


if __name__ == "__main__":
    main()
