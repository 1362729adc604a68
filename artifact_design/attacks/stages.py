"""The stages of an evaluation: each tries one way to break a block of images."""

import dataclasses
import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from artifact_design.attacks.base import Attack, Example
from artifact_design.attacks.placement import Placement
from artifact_design.attacks.search import search
from patch3d.core.batching import blocks, default_batch_size
from patch3d.core.classifier import Classifier
from patch3d.core.devices import device_count

Attempt = dict[str, np.ndarray]
"""Per-image arrays: `adversarial` and, where they apply, `covered` and `search.Found`'s flags."""


class Stage(Protocol):
    @property
    def name(self) -> str:
        """Stages of one attack, such as its targets, share a name."""

    @property
    def uses_gradient(self) -> bool: ...

    @property
    def cost(self) -> int:
        """Roughly, forward passes for an image that survives; it paces the progress bar."""

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: Bool[np.ndarray, " n"],
        logits: Float[np.ndarray, "n classes"],
    ) -> Attempt:
        """Attacks the pending examples, whose clean logits are `logits`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Searching:
    """A per-image attack.

    Attributes:
        rank: A targeted attack aims at the class with this rank among the clean logits.
        stickers: A `Placement`, or one mask for all images.
        passes: A randomised classifier's gradient is averaged over so many.
    """

    name: str
    attack: Attack
    cost: int
    rank: int = 2
    stickers: Any = None
    passes: int = 1

    @property
    def uses_gradient(self) -> bool:
        return self.attack.uses_gradient

    def run(
        self, classifier: Classifier, examples: Example, pending: np.ndarray, logits: np.ndarray
    ) -> Attempt:
        targets = np.argsort(-logits, axis=1, kind="stable")[:, self.rank - 1].astype(np.int32)
        batch_size = _batch_size(pending.sum() / device_count(), examples.image.shape[1:3])
        masks = self._masks(classifier, examples, pending, batch_size)
        examples = examples._replace(target=targets, mask=masks)
        found = search(self.attack, classifier, examples, pending, batch_size, self.passes)
        attempt = {name: np.asarray(value) for name, value in found._asdict().items()}
        return attempt if masks is None else attempt | {"covered": masks.mean((1, 2))}

    def _masks(
        self, classifier: Classifier, examples: Example, pending: np.ndarray, batch_size: int
    ) -> np.ndarray | None:
        shape = examples.image.shape[:3]
        if not isinstance(self.stickers, Placement):
            return None if self.stickers is None else np.broadcast_to(self.stickers, shape)
        masks, waiting = np.zeros(shape, bool), np.flatnonzero(pending)
        size = min(max(batch_size // 4, 1) * device_count(), len(pending))
        for rows in map(waiting.take, blocks(len(waiting), size)):
            some = jax.tree.map(lambda leaf, rows=rows: jnp.asarray(leaf)[rows], examples)
            masks[rows] = self.stickers.masks(classifier, some)
        return masks


def _batch_size(waiting: float, shape: tuple[int, ...]) -> int:
    """One of a few sizes, so that few are compiled: the least that holds all, if any does."""
    full = default_batch_size(shape)
    return min(math.ceil(8 * waiting / full), 8) * full // 8
