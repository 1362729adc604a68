"""Where to put square stickers: the rectangular occlusion attack's search (Wu et al., 2020)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from artifact_design.attacks.losses import cross_entropy
from artifact_design.threats.stickers import GREY, Stickers
from artifact_design.threats.threat import Example
from patch3d.core.batching import default_batch_size, even_batch_size, in_batches, map_batches
from patch3d.core.sharding import map_on_devices
from patch3d.victims.classifier import Classifier


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Placement:
    """Places the threat's squares one after another, each where grey raises the loss most.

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
        return Placement(threat, max(round(min(shape) / 24), 1), candidates)

    @property
    def side(self) -> int:
        return self.threat.side

    def positions(self, shape: tuple[int, ...]) -> Int[np.ndarray, "p 2"]:
        counts = [max((length - self.side) // self.stride, 1) for length in shape]
        return self.stride * np.indices(counts, np.int32).reshape(2, -1).T

    @jax.jit
    def masks(
        self, classifier: Classifier, examples: Example, wanted: Any = None
    ) -> Bool[Array, "n h w"]:
        """The squares' union. They overlap only if no free position is left.

        With `wanted`, each device stops after the last of its examples that is.
        """
        shape = examples.image.shape[1:3]
        limit, trials = default_batch_size(shape), self.candidates or len(self.positions(shape))

        def of_part(part: tuple[Example, Array]) -> Array:
            count = len(part[1])
            size = even_batch_size(count, np.clip(8 * limit // trials, 1, limit))
            batches, wanted = in_batches(part, size)

            def add(index: Array, masks: Array) -> Array:
                some = jax.tree.map(lambda leaf: leaf[index], batches)
                return masks.at[index].set(self._masks(classifier, some))

            needed = (wanted.any(1) * jnp.arange(1, len(wanted) + 1)).max()
            masks = jax.lax.fori_loop(0, needed, add, jnp.zeros((*wanted.shape, *shape), bool))
            return masks.reshape(-1, *shape)[:count]

        every = jnp.ones(len(examples.image), bool)
        return map_on_devices(of_part, (examples, every if wanted is None else wanted))

    def _masks(self, classifier: Classifier, examples: Example) -> Array:
        shape = examples.image.shape[1:3]
        positions = jnp.asarray(self.positions(shape))

        def place(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            masks, free = carry
            images = jnp.where(masks[..., None], GREY, examples.image)
            keys = jax.vmap(jax.random.fold_in, (0, None))(examples.key, index)
            covered = examples._replace(key=keys, image=images)
            corners = positions[self._best(classifier, covered, positions, free)]
            lines = (np.arange(shape[k]) - corners[:, k, None] for k in (0, 1))
            rows, cols = ((line >= 0) & (line < self.side) for line in lines)
            apart = (jnp.abs(positions - corners[:, None]) >= self.side).any(-1)
            return masks | (rows[:, :, None] & cols[:, None, :]), free & apart

        count = len(examples.image)
        empty = jnp.zeros((count, *shape), bool), jnp.ones((count, len(positions)), bool)
        return jax.lax.fori_loop(0, self.threat.count, place, empty)[0]

    def _best(
        self, classifier: Classifier, examples: Example, positions: Array, free: Array
    ) -> Array:
        """For each example, the index of the free position to take."""
        tried = jnp.broadcast_to(jnp.arange(len(positions)), free.shape)
        if self.candidates is not None:
            scores = jnp.where(free, self._saliency(classifier, examples, positions), -1)
            _, tried = jax.lax.top_k(scores, min(self.candidates, len(positions)))
        if tried.shape[1] == 1:
            return tried[:, 0]
        free = jnp.take_along_axis(free, tried, 1)
        losses = jnp.where(
            free, self._grey_losses(classifier, examples, positions[tried]), -jnp.inf
        )
        # A flat loss says nothing, and its first position, a corner, would be the worst pick.
        ties = (losses == losses.max(1, keepdims=True)) & free
        flat = ties.sum(1, keepdims=True) >= 0.9 * free.sum(1, keepdims=True)
        luck = jax.vmap(lambda key: jax.random.uniform(key, tried.shape[1:]))(examples.key)
        choice = jnp.where(flat, ties + luck, losses).argmax(1)
        return tried[jnp.arange(len(tried)), choice]

    def _saliency(self, classifier: Classifier, examples: Example, positions: Array) -> Array:
        def loss(images: Array) -> Array:
            return jax.vmap(cross_entropy)(classifier.outputs(images), examples).sum()

        gradient = jax.grad(loss)(examples.image)
        scale = jnp.maximum(jnp.abs(gradient).max((1, 2, 3), keepdims=True), 1e-37)
        sums = (
            jnp.pad(((gradient / scale) ** 2).sum(-1), [(0, 0), (1, 0), (1, 0)]).cumsum(1).cumsum(2)
        )
        (top, left), (bottom, right) = positions.T, positions.T + self.side
        return (
            sums[:, bottom, right]
            - sums[:, top, right]
            - sums[:, bottom, left]
            + sums[:, top, left]
        )

    def _grey_losses(
        self, classifier: Classifier, examples: Example, corners: Int[Array, "n p 2"]
    ) -> Float[Array, "n p"]:
        logits_at, (count, each, _) = classifier.windowed(examples.image), corners.shape

        def of_trials(trials: tuple[Array, Array]) -> Array:
            offsets, sources = trials
            shape = (len(offsets), self.side, self.side, examples.image.shape[-1])
            grey = jnp.full(shape, GREY, examples.image.dtype)
            goals = jax.tree.map(lambda field: field[sources], examples.goal)
            return jax.vmap(type(goals).cross_entropy)(goals, logits_at(grey, offsets, sources))

        trials = (corners.reshape(-1, 2), jnp.arange(count).repeat(each))
        batch_size = 2 * default_batch_size(examples.image.shape[1:3])
        return map_batches(of_trials, trials, batch_size).reshape(count, each)
