"""The speed benchmark's rows: our side of each, and how to judge a result.

PyTorch is imported only by `baseline`, once our peak memory has been read.
"""

import dataclasses
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import artifact_design as ad
import patch3d
from artifact_design.synthesis.splits import render_split
from artifact_design.synthesis.synthesizer import Synthesizer
from artifact_design.training.trainer import Trainer
from benchmarks.plain_jax import plain_function
from patch3d.data.images import read_photos
from patch3d.data.listing import list_images
from patch3d.evaluation.sweep import grid_poses
from patch3d.evaluation.trials import run_trials
from patch3d.goals.aim import Aim
from patch3d.models import description
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.trainable import initialize
from patch3d.rendering.rig import Rig

_PHOTO_SIZE = (224, 224)
_TARGETS = [859, 805, 723, 323, 954, 722, 417, 971]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`robust_model` is a sign model's folder; `scale` multiplies the images in every job."""

    images: str | None
    robust_model: str | None
    scale: int

    def photos(self, count: int, size: int = 224) -> np.ndarray:
        pixels = read_photos(list_images(self.images)[:count], patch3d.Preprocessing((size, size)))
        return np.resize(pixels, (count, size, size, 3)) / np.float32(255)

    def signs(self, count: int) -> tuple[patch3d.Classifier, np.ndarray, np.ndarray]:
        if self.robust_model is None:
            raise ValueError("give --robust_model, such as a model of the preset score_quick")
        synthesizer = Synthesizer.create(ad.load_standard(self.robust_model))
        images, labels, _ = render_split(jax.random.key(0), synthesizer, "test", count * self.scale)
        return patch3d.load_classifier(self.robust_model), images, labels


class Job(NamedTuple):
    """`baseline` takes a `Mode`, and gives a function that does what `ours` does."""

    title: str
    ours: Callable[[], Any]
    baseline: Callable[[Any], Callable[[], Any]]
    quality: Callable[[Any], str]
    against: str = "PyTorch"
    modes: tuple[str, ...] = ("eager", "compiled", "bfloat16")


def _baseline(module: str, name: str, *arguments: Any) -> Callable[..., Any]:
    return lambda *mode: getattr(importlib.import_module(f"benchmarks.{module}_baselines"), name)(
        *arguments, *mode
    )


def _untrained(architecture: str, size: int) -> patch3d.Classifier:
    spec = ModelSpec(
        architecture, description.Inputs(tuple("abcdefg"), patch3d.Preprocessing((size, size)))
    )
    return Network.from_variables(spec, initialize(jax.random.key(0), spec))


def _survivors(robust: np.ndarray) -> str:
    return f"{robust.sum()} robust"


def sweep(inputs: Inputs, z: float = 7.0, count: int = 4, name: str = "resnet50.tv_in1k") -> Job:
    classifier, key = patch3d.load_classifier(f"timm/{name}"), jax.random.key(0)
    images, patch = inputs.photos(count * inputs.scale), inputs.photos(9, 64)[-1]
    grid = patch3d.PoseGrid(yaw_deg=np.linspace(-90, 90, 61), z=z)
    poses = grid_poses(key, grid, len(images), Rig(), _PHOTO_SIZE)

    def ours() -> np.ndarray:
        return patch3d.sweep_poses(key, classifier, patch, images, 0, grid).predictions

    def quality(found: np.ndarray) -> str:
        return (
            f"{np.mean(found == np.asarray(classifier(images)).argmax(1)[:, None]):.0%} unchanged"
        )

    title = f"Sweep of {len(images)} photos at 61 yaws, distance {z:g}, {name.partition('.')[0]}"
    return Job(title, ours, _baseline("patch", "sweep", classifier, patch, images, poses), quality)


def patches(inputs: Inputs, count: int, batch: int, steps: int, art: bool = False) -> Job:
    classifier, key, targets = patch3d.load_classifier(), jax.random.key(0), _TARGETS[:count]
    batch *= inputs.scale
    images, ranges = inputs.photos(batch * steps), patch3d.PoseRange()
    poses = ranges.sample(key, (steps, batch), Rig(), _PHOTO_SIZE)
    recipe: dict[str, Any] = patch3d.PAPER_RECIPE | {"steps": steps, "batch_size": batch}

    def ours() -> np.ndarray:
        return np.asarray(
            patch3d.optimize_patches(key, classifier, images, targets, **recipe).patch[0]
        )

    def quality(found: np.ndarray) -> str:
        test_poses = ranges.sample(jax.random.key(1), (4, 1), Rig(), _PHOTO_SIZE)
        aim = Aim.create(classifier, "imitate", targets)
        outcomes = run_trials(key, classifier, found, aim, images[:4], test_poses, Rig())
        return f"margin {outcomes.margins.mean():.1f}"

    title = f"Training {count} patch{'es' * (count > 1)}, {steps} steps of {batch}, resnet50"
    if art:
        attack = _baseline("patch", "art", classifier, images, targets[0], batch, steps)
        return Job(title, ours, lambda mode: attack(), quality, "ART", ("eager",))
    return Job(
        title, ours, _baseline("patch", "training", classifier, images, targets, poses), quality
    )


def autoattack(
    inputs: Inputs, norm: str = "linf", epsilon: float = 8 / 255, count: int = 64
) -> Job:
    classifier, images, labels = problem = inputs.signs(count)
    config = ad.AttackConfig(norm=norm, epsilon=epsilon, iterations=10, square_queries=500)
    return Job(
        f"AutoAttack in {norm.capitalize()} at a tenth of its steps, {len(labels)} signs",
        lambda: ad.evaluate(jax.random.key(0), classifier, images, labels, config=config).robust,
        _baseline("attack", "autoattack", *problem, config),
        _survivors,
        "pyautoattack",
        ("eager", "bfloat16"),
    )


def stickers(inputs: Inputs, attack: str, count: int) -> Job:
    problem = inputs.signs(count)
    how = {"roa": (1, 30, 0.01), "rp2_4": (4, 100, 0.1)}[attack]
    return Job(
        f"The attack {attack}, {len(problem[2])} signs",
        lambda: ad.evaluate(jax.random.key(0), *problem, attack).robust,
        _baseline("attack", "stickers", *problem, *how),
        _survivors,
    )


def pgd(inputs: Inputs, name: str, size: int, count: int, plain: bool = False) -> Job:
    """With so small a budget that most images need every step. `plain` hides the layers from us."""
    classifier, images = (
        _untrained(name, size)
        if name in ARCHITECTURES
        else patch3d.load_classifier(f"timm/{name}"),
        inputs.photos(count * inputs.scale, size),
    )
    labels = np.asarray(classifier(images)).argmax(1)
    problem = plain_function(classifier) if plain else classifier, images, labels
    model = name.partition(".")[0] + " as a plain JAX function" * plain
    return Job(
        f"10 steps of PGD, {len(images)} photos of {size} px, {model}",
        lambda: ad.evaluate(jax.random.key(0), *problem, "pgd", epsilon=1e-6, iterations=10).robust,
        _baseline("attack", "pgd", classifier, images, labels, 1e-6, 10),
        _survivors,
        modes=("eager", "bfloat16"),
    )


def training(inputs: Inputs, defense: str, batch: int, steps: int) -> Job:
    """We synthesise our images, and the baseline is given the same ones."""
    standard, settings = ad.load_standard(), {"clean_share": 0} if defense == "doa" else {}
    config = ad.TrainConfig(steps=steps, batch_size=batch * inputs.scale)
    config = config.updated({"defense": defense, **settings})
    trainer = Trainer.create(
        jax.random.key(0), Synthesizer.create(standard), standard.class_names, config
    )
    start = trainer.start()
    images, labels = map(
        np.stack, zip(*(jax.jit(Trainer.batch)(trainer, i)[1:3] for i in range(steps)), strict=True)
    )
    return Job(
        f"{defense.upper()} training, {steps} step(s) of {config.batch_size}, resnet18",
        lambda: np.asarray(trainer.advance(start, steps).losses),
        _baseline("training", "training", start, config, images, labels),
        lambda losses: f"first loss {losses[0]:.2f}",
    )


def instantiate(inputs: Inputs, name: str = "gtsrb7", most: int | None = None) -> Job:
    standard = ad.load_standard(name)
    count = 3 * most if most else 3150 * len(standard.signs)
    kornia = _baseline("synthesis", "instantiate", Synthesizer.create(standard).grounds, count)
    return Job(
        f"Instantiating {count:,} signs of {name}",
        lambda: ad.instantiate(jax.random.key(0), standard, most=most).train.images,
        lambda mode: kornia(),
        lambda images: f"mean {images[::10].mean():.2f}, sd {images[::10].std():.2f}",
        "kornia",
        ("eager",),
    )


def loading(inputs: Inputs) -> Job:
    files = list_images(inputs.images)
    return Job(
        f"Loading {len(files):,} photos",
        lambda: read_photos(files, patch3d.Preprocessing()),
        lambda mode: _baseline("patch", "loading", files)(),
        lambda pixels: f"mean {pixels.mean():.1f}",
        "torchvision",
        ("eager",),
    )


Jobs = dict[str, Callable[[Inputs], Job]]
MAIN: Jobs = {
    "sweep": sweep,
    "patches": partial(patches, count=8, batch=4, steps=4),
    "patch": partial(patches, count=1, batch=8, steps=6),
    "art": partial(patches, count=1, batch=8, steps=6, art=True),
    "autoattack": autoattack,
    "roa": partial(stickers, attack="roa", count=21),
    "rp2": partial(stickers, attack="rp2_4", count=7),
    "score": partial(training, defense="score", batch=128, steps=2),
    "doa": partial(training, defense="doa", batch=32, steps=1),
    "instantiate": instantiate,
}
WIDE: Jobs = {
    "near": partial(sweep, z=3.0, count=1),
    "far": partial(sweep, z=14.0, count=2),
    "mobilenet_sweep": partial(sweep, name="mobilenetv2_100.ra_in1k"),
    "mobilenet": partial(pgd, name="mobilenetv2_100.ra_in1k", size=224, count=8),
    "vgg": partial(pgd, name="vgg16_bn", size=224, count=1),
    "resnet18_96": partial(pgd, name="resnet18.a1_in1k", size=96, count=16),
    "function": partial(pgd, name="resnet18.a1_in1k", size=96, count=16, plain=True),
    "resnet50_224": partial(pgd, name="resnet50.tv_in1k", size=224, count=4),
    "l2": partial(autoattack, norm="l2", epsilon=1.0, count=21),
    "plates": partial(instantiate, name="plates", most=2500),
    "photos": loading,
}
