"""Where to put square stickers: the rectangular occlusion attack's search (Wu et al., 2020)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from artifact_design.threats.stickers import GREY, Stickers
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, even_batch_size, in_batches, map_batches
from patch3d.core.sharding import map_on_devices
from patch3d.goals import Goal
from patch3d.victims.classifier import Classifier

PLACEMENT_COST = 500
"""Roughly, the forward passes that placing and colouring one square takes."""

_POSITIONS_PER_SIDE = 24
_FLAT_SHARE = 0.9  # The loss counts as flat if this share of the positions tie for the best.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Placement:
    """Places the threat's squares one after another, each where grey helps the goal most.

    A position is rated by the goal's cross-entropy, with a grey square there.

    Attributes:
        threat: The number of squares, and their side.
        stride: The spacing of the positions tried. As in Wu's search, they stop
            short of the bottom and right edges.
        candidates: If given, only so many positions are tried: those with the
            most squared gradient under them.
    """

    threat: Stickers
    stride: int = 2
    candidates: int | None = None

    @staticmethod
    def for_images(
        threat: Stickers, shape: tuple[int, ...], candidates: int | None = None
    ) -> "Placement":
        """Tries a position every 1/24 of the images' shorter side."""
        stride = max(round(min(shape) / _POSITIONS_PER_SIDE), 1)
        return Placement(threat, stride, candidates)

    @property
    def side(self) -> int:
        return self.threat.side

    def positions(self, shape: tuple[int, ...]) -> Int[np.ndarray, "p 2"]:
        """The first row and column of each position that may be tried."""
        counts = [max((length - self.side) // self.stride, 1) for length in shape]
        return self.stride * np.indices(counts, np.int32).reshape(2, -1).T

    @jax.jit
    def masks(
        self, classifier: Classifier, examples: Example, wanted: Any = None
    ) -> Bool[Array, "n h w"]:
        """The union of each image's squares. They overlap only if no free position is left.

        Args:
            classifier: The victim.
            examples: The images with their keys and goals.
            wanted: If given, one boolean for each example. Each device stops after the last of
                its examples that is wanted, and leaves the later masks empty.
        """
        shape = examples.image.shape[1:3]
        limit = default_batch_size(shape)
        trials_per_image = self.candidates or len(self.positions(shape))

        def on_device(shard: tuple[Example, Array]) -> Array:
            _, is_wanted = shard
            count = len(is_wanted)
            size = even_batch_size(count, int(np.clip(8 * limit // trials_per_image, 1, limit)))
            batches, is_wanted = in_batches(shard, size)

            def add_batch(index: Any, masks: Array) -> Array:
                batch = jax.tree.map(lambda leaf: leaf[index], batches)
                return masks.at[index].set(self._masks(classifier, batch))

            batches_needed = (is_wanted.any(1) * jnp.arange(1, len(is_wanted) + 1)).max()
            empty = jnp.zeros((*is_wanted.shape, *shape), bool)
            masks = jax.lax.fori_loop(0, batches_needed, add_batch, empty)
            return masks.reshape(-1, *shape)[:count]

        if wanted is None:
            wanted = jnp.ones(len(examples.image), bool)
        return map_on_devices(on_device, (examples, wanted))

    def _masks(self, classifier: Classifier, examples: Example) -> Array:
        count, height, width, _ = examples.image.shape
        positions = jnp.asarray(self.positions((height, width)))

        def covered_lines(length: int, starts: Array) -> Array:
            offsets = jnp.arange(length) - starts[:, None]
            return (offsets >= 0) & (offsets < self.side)

        def place(index: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            masks, is_free = carry
            images = jnp.where(masks[..., None], GREY, examples.image)
            keys = jax.vmap(jax.random.fold_in, (0, None))(examples.key, index)
            covered = examples._replace(key=keys, image=images)
            corners = positions[self._best(classifier, covered, positions, is_free)]
            rows = covered_lines(height, corners[:, 0])
            cols = covered_lines(width, corners[:, 1])
            is_apart = (jnp.abs(positions - corners[:, None]) >= self.side).any(-1)
            return masks | (rows[:, :, None] & cols[:, None, :]), is_free & is_apart

        empty = jnp.zeros((count, height, width), bool)
        all_free = jnp.ones((count, len(positions)), bool)
        masks, _ = jax.lax.fori_loop(0, self.threat.count, place, (empty, all_free))
        return masks

    def _best(
        self, classifier: Classifier, examples: Example, positions: Array, is_free: Array
    ) -> Array:
        """For each example, the index of the free position to take."""
        tried = jnp.broadcast_to(jnp.arange(len(positions)), is_free.shape)
        if self.candidates is not None:
            saliency = jnp.where(is_free, self._saliency(classifier, examples, positions), -1)
            _, tried = jax.lax.top_k(saliency, min(self.candidates, len(positions)))
        if tried.shape[1] == 1:
            return tried[:, 0]
        is_free = jnp.take_along_axis(is_free, tried, 1)
        losses = self._grey_losses(classifier, examples, positions[tried])
        losses = jnp.where(is_free, losses, -jnp.inf)
        # A flat loss says nothing, and its first position, a corner, would be the worst pick.
        ties = (losses == losses.max(1, keepdims=True)) & is_free
        is_flat = ties.sum(1, keepdims=True) >= _FLAT_SHARE * is_free.sum(1, keepdims=True)
        luck = jax.vmap(lambda key: jax.random.uniform(key, tried.shape[1:]))(examples.key)
        choice = jnp.where(is_flat, ties + luck, losses).argmax(1)
        return tried[jnp.arange(len(tried)), choice]

    def _saliency(self, classifier: Classifier, examples: Example, positions: Array) -> Array:
        """The sum of the squared gradient under each position, from a table of running sums."""

        def loss(images: Array) -> Array:
            return _cross_entropies(examples.goal, classifier.outputs(images)).sum()

        gradient = jax.grad(loss)(examples.image)
        scale = jnp.maximum(jnp.abs(gradient).max((1, 2, 3), keepdims=True), 1e-37)
        squares = ((gradient / scale) ** 2).sum(-1)
        sums = jnp.pad(squares, [(0, 0), (1, 0), (1, 0)]).cumsum(1).cumsum(2)
        top, left = positions.T
        bottom, right = positions.T + self.side
        return (
            sums[:, bottom, right]
            - sums[:, top, right]
            - sums[:, bottom, left]
            + sums[:, top, left]
        )

    def _grey_losses(
        self, classifier: Classifier, examples: Example, corners: Int[Array, "n p 2"]
    ) -> Float[Array, "n p"]:
        """The loss of each image with a grey square at each of its corners in turn."""
        outputs_with = classifier.windowed(examples.image)
        count, trials_per_image, _ = corners.shape

        def of_trials(trials: tuple[Array, Array]) -> Array:
            offsets, sources = trials
            shape = (len(offsets), self.side, self.side, examples.image.shape[-1])
            grey = jnp.full(shape, GREY, examples.image.dtype)
            goals = jax.tree.map(lambda field: field[sources], examples.goal)
            return _cross_entropies(goals, outputs_with(grey, offsets, sources))

        trials = (corners.reshape(-1, 2), jnp.arange(count).repeat(trials_per_image))
        batch_size = 2 * default_batch_size(examples.image.shape[1:3])
        return map_batches(of_trials, trials, batch_size).reshape(count, trials_per_image)


def _cross_entropies(goals: Goal, outputs: Any) -> Float[Array, " n"]:
    return jax.vmap(type(goals).cross_entropy)(goals, outputs)
