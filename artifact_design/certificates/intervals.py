"""Certifying by interval bounds, which are passed through a network layer by layer."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool

from artifact_design.threats.norms import L2, Linf
from patch3d.core.batching import default_batch_size, even_batch_size, index_blocks, prefetched
from patch3d.core.checks import as_float
from patch3d.core.errors import InputError
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.bounds import worst_logits
from patch3d.models.networks.network import FoldedModel, Network
from patch3d.victims.classifier import Classifier


class IntervalBounds:
    """Proves a network correct throughout the Linf ball, which contains the L2 ball.

    The proof holds in exact arithmetic, and in float32 with the products summed in any order.
    `patch3d.models.networks.bounds` has the derivation, and says what is not covered.
    """

    remark = (
        "The proof is by interval bounds. They are loose, and prove little unless the model was "
        "trained with the defence ibp. The certificate says nothing of stickers."
    )

    @property
    def requirement(self) -> str:
        return (
            "a digital threat, and an undefended model of a built-in architecture: "
            f"{', '.join(ARCHITECTURES)}"
        )

    def covers(self, victim: Any, threat: Any) -> bool:
        return isinstance(victim, Network) and isinstance(threat, Linf | L2)

    def certify(
        self, victim: Any, images: Any, labels: np.ndarray, threat: Any
    ) -> Bool[np.ndarray, " n"]:
        check_channels(victim, images)
        model = victim.model
        epsilon = min(threat.epsilon, 1)  # No pixel can move further.
        if jax.default_backend() == "tpu":  # It only imitates float32, so the host computes.
            model = jax.device_put(jax.device_get(model), jax.local_devices(backend="cpu")[0])
            images = jax.device_get(images)
        batch_size = even_batch_size(len(images), default_batch_size(images.shape[1:3]))
        batches = prefetched(
            lambda rows: _proven(model, images[rows], labels[rows], epsilon),
            index_blocks(len(images), batch_size),
        )
        return np.concatenate([proven for _, proven in batches])[: len(images)]


@jax.jit
def _proven(model: FoldedModel, images: Array, labels: Array, epsilon: Any) -> Array:
    """Whether every wrong class's logit stays below the true one."""
    with jax.default_matmul_precision("float32"):
        worst = worst_logits(model, as_float(images), labels, epsilon)
    wrong_classes = worst.shape[1] - 1
    return (worst < 0).sum(1) == wrong_classes


def check_channels(classifier: Classifier, images: Any) -> None:
    """Refuses images that the model would first convert, as a proof does not cover that."""
    channels = classifier.preprocessing.channels
    if images.shape[-1] != channels:
        raise InputError(
            f"got images of {images.shape[-1]} channels, and a proof is about the model's own "
            f"input; give images of {channels}"
        )
