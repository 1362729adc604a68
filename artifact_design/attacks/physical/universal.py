"""One patch for all images (Brown et al., 2017): the pose optimiser on a flat range of poses."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from artifact_design.evaluation.stages import STICKERS, Attempt
from artifact_design.threats.stickers import Stickers
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, map_batches
from patch3d.optimization.trainer import optimize_patch
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.render import render_patch
from patch3d.victims.classifier import Classifier

_POSES, _CAMERA = PoseRange(roll_deg=(-22.5, 22.5)), Camera()


@dataclasses.dataclass(frozen=True, eq=False)
class Pasting:
    """Pastes a patch at a random place and angle, once for each image.

    No patch can harm an image of its own target class, so those get a second
    patch, for the next class.
    """

    name: str
    patches: Callable[[], Float[Array, "2 ph pw 3"]]
    target: int
    side: float
    threat = STICKERS
    uses_gradient = True
    cost = 100

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: np.ndarray,
        logits: np.ndarray,
    ) -> Attempt:
        adversarial, covered = _paste(self.patches(), examples, self.target, self.side)
        return {"adversarial": np.asarray(adversarial), "covered": np.asarray(covered)}


def universal_patch(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Float[ArrayLike, "n h w 3"],
    area: float,
    target: int | str,
    steps: int,
) -> Pasting:
    """The stage that pastes a patch, which it trains on `images` when first needed."""
    shape, index = np.shape(images)[1:3], classifier.class_index(target)
    pixels = Stickers.covering(area, shape).side
    side = pixels * _POSES.z[0] / _CAMERA.focal_length(shape[1])
    settings = {"steps": steps, "batch_size": 16, "resolution": pixels, "side": side}

    @functools.cache
    def patches() -> Array:
        targets = (index, (index + 1) % classifier.num_classes)
        trained = (
            optimize_patch(key, classifier, images, t, _POSES, _CAMERA, **settings) for t in targets
        )
        return jnp.stack([state.patch for state in trained])

    return Pasting("universal", patches, index, side)


@jax.jit
def _paste(patches: Array, examples: Example, target: int, side: float) -> tuple[Array, Array]:
    shape = examples.image.shape[1:3]

    def one(example: Example) -> tuple[Array, Array]:
        pose = _POSES.sample(example.key, (), _CAMERA, side, shape)
        patch = patches[(example.goal.truth == target).astype(int)]
        alpha = render_patch(
            jnp.ones_like(patch), jnp.zeros_like(example.image), pose, _CAMERA, side
        )
        return render_patch(patch, example.image, pose, _CAMERA, side), alpha.mean()

    return map_batches(jax.vmap(one), examples, default_batch_size(shape))
