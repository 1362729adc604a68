"""The stages of an evaluation: each tries one way to break a block of images."""

import dataclasses
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Float

from artifact_design.attacks.base import Attack
from artifact_design.attacks.loop import search
from artifact_design.attacks.physical.placement import Placement
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size
from patch3d.core.sharding import device_count, round_robin_order
from patch3d.victims.classifier import Classifier

Attempt = dict[str, np.ndarray]
"""Per-image arrays: `adversarial` and, where they apply, `covered` and `search.Found`'s flags."""

# The threats, by their names in results.
NORM_BALL = "digital"
STICKERS = "stickers"
INK_STICKERS = "ink_stickers"  # In a palette's colours, or in black and white.
MASKED_STICKERS = "masked_stickers"  # Where the user's mask lies.


class Stage(Protocol):
    @property
    def name(self) -> str:
        """Stages of one attack, such as its targets, share a name."""

    @property
    def threat(self) -> str:
        """Stages that search within the same limits share a threat, and so a figure."""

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
    threat: str
    attack: Attack
    cost: int
    rank: int = 2
    stickers: Any = None
    passes: int = 1

    @property
    def uses_gradient(self) -> bool:
        return self.attack.uses_gradient

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: np.ndarray,
        logits: np.ndarray,
        stop_early: bool = True,
    ) -> Attempt:
        targets = np.argsort(-logits, axis=1, kind="stable")[:, self.rank - 1].astype(np.int32)
        batch_size = _batch_size(pending.sum() / device_count(), examples.image.shape[1:3])
        rows = round_robin_order(pending)
        examples = _rows(examples._replace(rival=targets), rows)
        pending, back = pending[rows] & (rows >= 0), np.argsort(rows)[-len(pending) :]
        masks = self._masks(classifier, examples, pending)
        examples = examples._replace(mask=masks)
        found = search(
            self.attack, classifier, examples, pending, batch_size, self.passes, stop_early
        )
        attempt = found._asdict() | ({} if masks is None else {"covered": masks.mean((1, 2))})
        return {name: np.asarray(value)[back] for name, value in attempt.items()}

    def _masks(
        self, classifier: Classifier, examples: Example, pending: np.ndarray
    ) -> np.ndarray | None:
        if isinstance(self.stickers, Placement):
            return np.asarray(self.stickers.masks(classifier, examples, pending))
        shape = examples.image.shape[:3]
        return None if self.stickers is None else np.broadcast_to(self.stickers, shape)


@jax.jit
def _rows(examples: Example, rows: np.ndarray) -> Example:
    return jax.tree.map(lambda leaf: leaf[rows], examples)


def _batch_size(waiting: float, shape: tuple[int, ...]) -> int:
    """The nearest of a few sizes, so that few are compiled. Those left out take turns."""
    sizes = np.maximum(default_batch_size(shape) * np.array([1, 2, 3, 4, 6, 8, 12, 16]) // 16, 1)
    return int(sizes[np.abs(np.log(sizes / waiting)).argmin()])
