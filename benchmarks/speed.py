"""Our speed beside tuned float32 PyTorch, interleaved, on the same weights and inputs.

python -m benchmarks.speed [--images=FOLDER]
"""

import argparse
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import patch3d
from benchmarks.torch_resnet import TorchResNet
from patch3d.core.images import read_photos
from patch3d.core.listing import list_images
from patch3d.geometry import patch_from_image
from patch3d.models.description import DEFAULT_MODEL
from patch3d.models.loading import locate_model
from patch3d.sweep import grid_poses


class Job(NamedTuple):
    """Two ways to do the same work, which return comparable arrays."""

    name: str
    images: int
    ours: Callable[[], Any]
    baselines: Mapping[int, Callable[[], Any]]  # By batch size.


def _photos(folder: str | None, count: int, size: int) -> np.ndarray:
    pixels = read_photos(list_images(folder)[:count], patch3d.Preprocessing((size, size)))
    return np.resize(pixels, (count, size, size, 3)) / np.float32(255)


def pose_sweep(folder: str | None) -> Job:
    """The baseline gets its homographies free, does not anti-alias, and skips hidden poses too."""
    classifier, model = patch3d.load_classifier(), TorchResNet(locate_model(DEFAULT_MODEL), True)
    images, patch, key = _photos(folder, 4, 224), _photos(None, 1, 64)[0], jax.random.key(0)
    grid = patch3d.PoseGrid(yaw_deg=np.linspace(-90, 90, 61))
    view = (patch3d.Camera(), 2.0, (224, 224))
    poses = grid_poses(key, grid, len(images), *view)
    matrices = torch.tensor(
        np.array(jax.vmap(jax.vmap(lambda p: patch_from_image(p, *view)))(poses))
    )
    rows, cols = torch.meshgrid(torch.arange(224) + 0.5, torch.arange(224) + 0.5, indexing="ij")
    pixels = torch.stack([cols, rows, torch.ones_like(rows)], -1)
    texture = torch.cat([torch.tensor(patch).permute(2, 0, 1), torch.ones(1, 64, 64)])

    @torch.inference_mode()
    def baseline(batch_size: int) -> np.ndarray:
        predictions = torch.empty(matrices.shape[:2], dtype=torch.long)
        for image, own, found in zip(torch.tensor(images), matrices, predictions, strict=True):
            image, visible = image.permute(2, 0, 1), own.flatten(1).any(1)
            if not visible.all():
                found[:] = model(image[None]).argmax()
            for chosen in visible.nonzero()[:, 0].split(batch_size):
                source = pixels.view(-1, 3) @ own[chosen].mT
                where = (2 * source[..., :2] / source[..., 2:] - 1).view(-1, 224, 224, 2)
                drawn = F.grid_sample(
                    texture.expand(len(chosen), -1, -1, -1), where, align_corners=False
                )
                found[chosen] = model(image * (1 - drawn[:, 3:]) + drawn[:, :3]).argmax(1)
        return predictions.numpy()

    def ours() -> np.ndarray:
        return patch3d.sweep_poses(key, classifier, patch, images, 859, grid).predictions

    baselines = {size: partial(baseline, size) for size in (4, 8)}
    return Job("Pose sweep, ResNet-50, 224 px", matrices.shape[:2].numel(), ours, baselines)


def input_gradient(folder: str | None, steps: int) -> Job:
    """The signs of the loss's gradient on 128 images, after `steps - 1` steps along them."""
    name, count = "timm/resnet18.a1_in1k", 128
    classifier, model = patch3d.load_classifier(name), TorchResNet(locate_model(name), True)
    images = _photos(folder, count, 48)

    @jax.jit
    def ascend(classifier: patch3d.Classifier, start: jax.Array) -> jax.Array:
        gradient = jax.grad(lambda x: -jax.nn.log_softmax(classifier.logits(x))[:, 0].sum())
        moved = jax.lax.fori_loop(0, steps, lambda _, x: x + jnp.sign(gradient(x)) / 255, start)
        return jnp.sign(jnp.round(255 * (moved - start)))

    def baseline(batch_size: int) -> np.ndarray:
        results = []
        for start in torch.tensor(images).permute(0, 3, 1, 2).split(batch_size):
            x = start
            for _ in range(steps):
                x = x.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(-model(x).log_softmax(1)[:, 0].sum(), x)
                x = x.detach() + gradient.sign() / 255
            results.append((255 * (x - start)).round().sign().permute(0, 2, 3, 1))
        return torch.cat(results).numpy()

    title = f"Input gradient, ResNet-18, 48 px, {steps} in a row"
    baselines = {size: partial(baseline, size) for size in (64, 128)}
    return Job(title, count * steps, lambda: np.asarray(ascend(classifier, images)), baselines)


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def _row(job: Job, rounds: int) -> str:
    first, result = _timed(job.ours)
    agreement = np.mean(result == next(iter(job.baselines.values()))())
    contenders = [job.ours, *job.baselines.values()]
    times = np.median([[_timed(run)[0] for run in contenders] for _ in range(rounds)], axis=0)
    ours, best = times[0], times[1:].min()
    cells = [f"{job.images / ours:.0f}", f"{job.images / best:.0f}", f"{best / ours:.2f}x"]
    return f"| {job.name} | {' | '.join(cells)} | {agreement:.1%} | {first - ours:.0f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", help="a folder of photos; left out, scikit-image's")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        f"jax {jax.__version__}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads"
    )
    print("| Job | Ours, images/s | PyTorch, images/s | Ratio | Equal outputs | Our compile time |")
    print("|---" * 6 + "|")
    with jax.default_device(jax.devices("cpu")[0]):
        print(_row(pose_sweep(options.images), options.rounds), flush=True)
        for steps in (10, 1):
            print(
                _row(input_gradient(options.images, steps), 3 * options.rounds // min(steps, 2)),
                flush=True,
            )


if __name__ == "__main__":
    main()
