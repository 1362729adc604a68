"""What patches minimise: a loss in expectation over images, poses and conditions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, map_batches, sum_over_batches
from patch3d.core.color import parse_palette
from patch3d.core.pytree import pytree, static
from patch3d.evaluation.trials import target_margin
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.penalties import non_printability, total_variation
from patch3d.rendering.geometry import Pose
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.render import Backdrops, Rig
from patch3d.victims.classifier import Classifier

_SHARED_FROM = 3  # With so many patches, a clean pass and windowed ones beat a dense pass each.

_Logits = Callable[[Array, Array, Array], list[Array]]  # `WindowedOutputs`, for each model.


@pytree
class Objective:
    """The loss of a patch for every range and target, on the same images."""

    classifiers: tuple[Classifier, ...]
    targets: Int[Array, "models targets"]
    opacity: Float[Array, "targets r r"] | None
    ranges: tuple[PoseRange, ...] = static()
    rig: Rig = static()
    config: PatchConfig = static()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ranges), self.targets.shape[1]

    def masked(self, colors: Array, which: Any = slice(None)) -> Array:
        """With the outlines of targets `which` as a fourth channel, if there are any."""
        if self.opacity is None:
            return colors
        alpha = jnp.broadcast_to(self.opacity[which], colors.shape[:-1])
        return jnp.concatenate([colors, alpha[..., None]], -1)

    def value_and_grad(
        self,
        pose_key: PRNGKeyArray,
        shot_key: PRNGKeyArray,
        colors: Float[Array, "ranges targets r r 3"],
        images: Array,
        rows: Int[Array, " batch"],
    ) -> tuple[Float[Array, "ranges targets"], Float[Array, "ranges targets r r 3"]]:
        """The mean of -log p(target) on `images[rows]`, and the direction to step against."""
        count, shape = len(rows), images.shape[1:3]
        draws, view = (count, self.config.hardest_of), (self.rig.camera, self.rig.side, shape)
        poses = [each.sample(pose_key, draws, *view) for each in self.ranges]

        def of_part(part: Any, real: Array) -> tuple[Array, Array]:
            rows, numbers, poses = part
            backdrops = self.rig.backdrops(shot_key, images[rows], numbers)
            logits_at = self._logits(backdrops.seen)
            found = [
                self._of_range(logits_at, backdrops, real / count, *own)
                for own in zip(colors, poses, self.ranges, strict=True)
            ]
            return jax.tree.map(lambda *each: jnp.stack(each), *found)

        # Large batches go through in parts, so that memory does not grow with them.
        losses, gradient = sum_over_batches(
            of_part, (rows, jnp.arange(count), poses), default_batch_size(shape)
        )
        return losses, gradient + jax.grad(self._penalty)(colors)

    def _logits(self, seen: Array) -> _Logits:
        if np.prod(self.shape) * self.config.hardest_of >= _SHARED_FROM:
            prepared = [model.windowed(seen) for model in self.classifiers]
            return lambda *windows: [logits_at(*windows) for logits_at in prepared]
        return lambda pixels, offsets, sources: [
            model.outputs_with_windows(seen[sources], pixels, offsets) for model in self.classifiers
        ]

    def _of_range(
        self,
        logits_at: _Logits,
        backdrops: Backdrops,
        weights: Float[Array, " n"],
        colors: Float[Array, "targets r r 3"],
        poses: Pose,
        pose_range: PoseRange,
    ) -> tuple[Float[Array, " targets"], Float[Array, "targets r r 3"]]:
        """The weighted sums of the loss and its gradient, over images at poses (n, hardest_of)."""
        config, shape = self.config, backdrops.photos.shape[1:3]
        window, limit = pose_range.window(self.rig, shape), default_batch_size(shape)

        def log_odds(textures: Array, which: Array, sources: Array, draws: Array) -> Array:
            own = jax.tree.map(lambda field: field[sources, draws], poses)
            drawn = self.rig.draw(self.masked(textures, which), backdrops, sources, own, window)
            return jnp.stack(
                list(map(_log_odds, logits_at(*drawn, sources), self.targets[:, which]))
            )

        trials = np.indices((len(colors), len(weights), config.hardest_of))
        which, sources, draws = trials[..., 0].reshape(3, -1)
        if config.hardest_of > 1:
            odds = map_batches(
                lambda some: log_odds(colors[some[0]], *some).min(0),
                tuple(jnp.asarray(trials.reshape(3, -1))),
                limit,
            )
            draws = odds.reshape(-1, config.hardest_of).argmin(1)

        def of_trials(some: Any, real: Array) -> tuple[Array, Array]:
            which, sources, draws = some
            odds, pullback = jax.vjp(lambda t: log_odds(t, which, sources, draws), colors[which])
            # The loss is temperature * softplus(-odds / temperature). Its slopes enter the models
            # as shares of their sum, and get their size back after any equalising.
            log_slopes = jax.nn.log_sigmoid(-odds / config.temperature)
            (gradients,) = pullback(-jax.nn.softmax(log_slopes, 0))
            if config.gradients == "equal":
                gradients /= jnp.sqrt((gradients**2).sum((1, 2, 3), keepdims=True)) + 1e-20
            share = (jnp.arange(len(colors))[:, None] == which) * weights[sources] * real
            slopes = jnp.exp(log_slopes).mean(0)
            losses = jax.nn.softplus(-odds).mean(0)
            return share @ losses, jnp.tensordot(share * slopes, gradients, 1)

        return sum_over_batches(of_trials, (which, sources, draws), limit)

    def _penalty(self, colors: Array) -> Array:
        config, cost = self.config, jnp.zeros(colors.shape[:-1])
        if config.smoothness:
            cost += config.smoothness * total_variation(colors)
        if config.palette:
            score = non_printability(colors, jnp.asarray(parse_palette(config.palette)))
            cost += config.printability * score
        return cost.mean((-2, -1)).sum()


def _log_odds(logits: Float[Array, "n classes"], targets: Int[Array, " n"]) -> Array:
    """log(p / (1 - p)) of each target."""
    return target_margin(logits, targets, jax.nn.logsumexp)
