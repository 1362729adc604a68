"""One patch for all images (Brown et al., 2017): the pose optimiser on a flat range of poses."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Attempt, Stage
from artifact_design.threats.kinds import STICKERS
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, map_batches
from patch3d.optimization.api import optimize_patch
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.render import render_patch
from patch3d.rendering.rig import Rig
from patch3d.victims.classifier import Classifier

_POSES = PoseRange(roll_deg=(-22.5, 22.5))
_CAMERA = Camera()
_BATCH_SIZE = 16


@dataclasses.dataclass(frozen=True, eq=False)
class Pasting:
    """The stage that pastes a patch at a random place and angle, once for each image.

    Attributes:
        name: The attack's.
        patches: Trains the patches when first called. The first imitates `target`. That cannot
            harm an image of the target class, so those get the last.
        target: A class index.
        side: The patch's side in the scene, in metres.
    """

    name: str
    patches: Callable[[], Array]
    target: int
    side: float
    threat = STICKERS
    uses_gradient = True
    stops_early = False
    cost = 100

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: np.ndarray,
        clean_outputs: Any,
        stop_early: bool = True,
    ) -> Attempt:
        adversarial, covered = _paste(self.patches(), examples, self.target, self.side)
        return Attempt(np.asarray(adversarial), covered=np.asarray(covered))


def _targets(request: Request) -> list[int]:
    """The goal's target, if it has one. Otherwise the chosen class, and the next for its images."""
    if request.goal.uses_target:
        return [int(request.goal.target)]
    chosen = request.settings["universal_target"]
    target = 0 if chosen is None else request.classifier.class_index(chosen)
    return [target, (target + 1) % request.classifier.num_classes]


def _build(request: Request) -> list[Stage]:
    pixels = request.threat.side
    _, width = request.image_size
    distance, _ = _POSES.z
    side = pixels * distance / _CAMERA.focal_length(width)
    targets = _targets(request)

    def trained(target: int) -> Array:
        return optimize_patch(
            request.key,
            request.classifier,
            request.images,
            target,
            _POSES,
            _CAMERA,
            steps=request.steps,
            batch_size=_BATCH_SIZE,
            resolution=pixels,
            side=side,
        ).patch

    patches = functools.cache(lambda: jnp.stack([trained(target) for target in targets]))
    return [Pasting(request.name, patches, targets[0], side)]


@jax.jit
def _paste(patches: Array, examples: Example, target: Any, side: Any) -> tuple[Array, Array]:
    """Each image with a patch on it, and the share of the image that the patch covers."""
    shape = examples.image.shape[1:3]

    def paste_one(example: Example) -> tuple[Array, Array]:
        pose = _POSES.sample(example.key, (), Rig(_CAMERA, side), shape)
        patch = patches[jnp.where(example.goal.truth == target, len(patches) - 1, 0)]
        black = jnp.zeros_like(example.image)
        alpha = render_patch(jnp.ones_like(patch), black, pose, _CAMERA, side)
        return render_patch(patch, example.image, pose, _CAMERA, side), alpha.mean()

    return map_batches(jax.vmap(paste_one), examples, default_batch_size(shape))


SPEC = AttackSpec(
    STICKERS,
    _build,
    published_steps=500,
    settings=("universal_target",),
    stays_within_threat=False,  # A turned patch does not fit in an upright square of its side.
)
