"""Stages: each tries one way to break a block of images. An attack has one or several."""

import dataclasses
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Bool

from artifact_design.attacks.base import Attack
from artifact_design.attacks.loop import search
from artifact_design.attacks.physical.placement import Placement
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size
from patch3d.core.sharding import device_count, round_robin_order
from patch3d.victims.classifier import Classifier

_BATCH_SIXTEENTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16])  # Of the default batch size.


@dataclasses.dataclass(frozen=True, eq=False)
class Attempt:
    """What a stage found, not yet judged. Each array has a row for every image of the block.

    Attributes:
        adversarial: The best image found, or the original.
        covered: For stickers, the share of the image under them.
        zero_gradient: For a search, whether its first gradient was zero.
        bad_gradient: For a search, whether any of its gradients was not finite.
    """

    adversarial: np.ndarray
    covered: np.ndarray | None = None
    zero_gradient: np.ndarray | None = None
    bad_gradient: np.ndarray | None = None


class Stage(Protocol):
    """One step of an evaluation."""

    @property
    def name(self) -> str:
        """The stages of one attack, such as one for each wrong class, share a name."""

    @property
    def threat(self) -> str:
        """The kind of threat. Stages of one kind share a robust accuracy."""

    @property
    def uses_gradient(self) -> bool: ...

    @property
    def stops_early(self) -> bool:
        """Whether it leaves an image as soon as its own pass shows the goal to be met."""

    @property
    def cost(self) -> int:
        """Roughly, the forward passes for an image that survives. It paces the progress bar."""

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: Bool[np.ndarray, " n"],
        clean_outputs: Any,
        stop_early: bool = True,
    ) -> Attempt:
        """Attacks the pending examples. Without `stop_early`, each gets the whole budget."""


@dataclasses.dataclass(frozen=True, eq=False)
class Searching:
    """The stage that runs a per-image `Attack`. `Stage` explains its first attributes.

    Attributes:
        rival_rank: If given, each example's `rival` is the class of this rank among its clean
            logits, where the predicted class has rank 1.
        stickers: A `Placement`, or one mask for all images.
        passes: A randomised classifier's gradient is averaged over so many passes.
    """

    name: str
    threat: str
    attack: Attack
    cost: int
    rival_rank: int | None = None
    stickers: Placement | np.ndarray | None = None
    passes: int = 1
    stops_early = True

    @property
    def uses_gradient(self) -> bool:
        return self.attack.uses_gradient

    def run(
        self,
        classifier: Classifier,
        examples: Example,
        pending: Bool[np.ndarray, " n"],
        clean_outputs: Any,
        stop_early: bool = True,
    ) -> Attempt:
        batch_size = _batch_size(pending.sum() / device_count(), examples.image.shape[1:3])
        # The examples are reordered, so that every device gets its share of the pending ones.
        order = round_robin_order(pending)
        original_order = np.argsort(order)[-len(pending) :]
        is_filler = order < 0
        wanted = pending[order] & ~is_filler
        examples = _take(examples, order)

        masks = self._masks(classifier, examples, wanted)
        examples = examples._replace(mask=masks)
        if self.rival_rank is not None:
            ranked = np.argsort(-clean_outputs, axis=1, kind="stable").astype(np.int32)
            examples = examples._replace(rival=ranked[order, self.rival_rank - 1])
        result = search(
            self.attack, classifier, examples, wanted, batch_size, self.passes, stop_early
        )
        return Attempt(
            adversarial=np.asarray(result.adversarial)[original_order],
            covered=None if masks is None else masks.mean((1, 2))[original_order],
            zero_gradient=np.asarray(result.zero_gradient)[original_order],
            bad_gradient=np.asarray(result.bad_gradient)[original_order],
        )

    def _masks(
        self, classifier: Classifier, examples: Example, wanted: np.ndarray
    ) -> np.ndarray | None:
        if self.stickers is None:
            return None
        if isinstance(self.stickers, Placement):
            return np.asarray(self.stickers.masks(classifier, examples, wanted))
        return np.broadcast_to(self.stickers, examples.image.shape[:3])


@jax.jit
def _take(examples: Example, rows: Any) -> Example:
    return jax.tree.map(lambda leaf: leaf[rows], examples)


def _batch_size(waiting: float, shape: tuple[int, ...]) -> int:
    """The nearest of a few sizes, so that few are compiled. Images that do not fit take turns."""
    sizes = np.maximum(default_batch_size(shape) * _BATCH_SIXTEENTHS // 16, 1)
    return int(sizes[np.abs(np.log(sizes / waiting)).argmin()])
