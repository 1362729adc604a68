"""Optimising patches in expectation over images and poses (pose paper, Eq. 4)."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.ascent import pyramid_adam
from patch3d.conditions import Conditions
from patch3d.core import plots
from patch3d.core.batching import (
    blocks,
    default_batch_size,
    even_batch_size,
    map_batches,
    overlapped,
    summed,
)
from patch3d.core.classifier import Classifier
from patch3d.core.photos import PhotoStream, check_photos
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting
from patch3d.geometry import DEFAULT_SIDE, Camera, Pose
from patch3d.patch_file import outline
from patch3d.poses import PoseRange
from patch3d.printing import non_printability, parse_palette, total_variation
from patch3d.render import Backdrops, Rig

_SHARED_FROM = 3  # With so many patches, a clean pass and windowed ones beat a dense pass each.
_MAX_STATE_BYTES = 8 * 2**30

Classifiers = Classifier | Sequence[Classifier]
_Logits = Callable[[Array, Array, Array], list[Array]]  # `WindowLogits`, for each model.


@dataclasses.dataclass(frozen=True)
class PatchConfig(Settings):
    """The defaults are the best that we found. `PAPER_RECIPE` has the paper's."""

    steps: int = setting(400, "Optimiser steps.", 1, 10**7)
    batch_size: int = setting(4, "Images in each step.", 1, 2**16)
    learning_rate: float = setting(0.1, "Adam's rate, on the [0, 1] pixel scale.", 1e-9, 1)
    schedule: str = setting("cosine", "How that rate falls.", choices=("constant", "cosine"))
    momentum: float = setting(0.6, "Adam's first decay rate.", 0, 0.999)
    coarse: float = setting(0.5, "The weight of steps on blurred gradients; 0 is plain Adam.", 0, 9)
    gradients: str = setting(
        "equal", "Whether each image's gradient is scaled to one size.", choices=("raw", "equal")
    )
    temperature: float = setting(
        10.0, "Images beyond this logit margin count for little; 1 gives -log p(target).", 0.01, 1e6
    )
    hardest_of: int = setting(1, "Train on the hardest of so many poses for each image.", 1, 1000)
    resolution: int = setting(64, "The patch's side in texels.", 1, 2048)
    side: float = setting(
        DEFAULT_SIDE, "The patch's side, in the unit of distances.", 1e-6, 1e6, evaluation=True
    )
    shape: str = setting("square", "square, round, or an image of the outline.", path=True)
    smoothness: float = setting(0.0, "The weight of the mean total variation.", 0, 1e6)
    palette: str | None = setting(None, "Printable colours, as in 000000,c1121c,white.")
    printability: float = setting(10.0, "The weight of the palette's mean score.", 0, 1e6)
    conditions: Conditions = Conditions()


PAPER_RECIPE: dict[str, Any] = {
    **{"steps": 200, "batch_size": 32, "learning_rate": 0.05, "schedule": "constant"},
    **{"momentum": 0.9, "coarse": 0.0, "gradients": "raw", "temperature": 1.0},
}
"""The paper's steps and batch, with plain Adam on the target's log-probability."""


@pytree
class PatchState:
    """Patches after `step` steps. `losses[..., i]` is step i's mean of -log p(target).

    Of several patches, the leading axes are the pose ranges and the targets.
    """

    patch: Float[Array, "*k r r channels"]
    optimizer: Any
    step: Int[Array, ""]
    losses: Float[Array, "*k steps"]

    def _repr_png_(self) -> bytes:
        rows = np.reshape(
            self.patch,
            (-1, *np.shape(self.patch)[-4:]) if self.patch.ndim > 3 else (1, 1, *self.patch.shape),
        )
        return plots.gallery([list(row[:8]) for row in rows[:8]], inches=2)


@pytree
class PatchTrainer:
    """The optimisation as a start and a jitted way to advance, so that callers can checkpoint.

    It trains a patch for every range and target. All see the same images, and each
    comes out as if it had been trained alone.
    """

    key: PRNGKeyArray
    classifiers: tuple[Classifier, ...]
    targets: Int[Array, "models targets"]
    opacity: Any
    ranges: tuple[PoseRange, ...] = static()
    rig: Rig = static()
    config: PatchConfig = static()

    @staticmethod
    def create(
        key: PRNGKeyArray,
        classifier: Classifiers,
        targets: Sequence[int | str],
        ranges: Sequence[PoseRange],
        camera: Camera,
        config: PatchConfig,
    ) -> "PatchTrainer":
        models = (classifier,) if isinstance(classifier, Classifier) else tuple(classifier)
        count = len(targets) * len(ranges)
        if not models or not 0 < count * config.resolution**2 * 12 * 7 <= _MAX_STATE_BYTES:
            raise ValueError(
                f"got {len(models)} models and {count:,} patches of {config.resolution} texels; "
                f"give at least one of each, within {_MAX_STATE_BYTES >> 30} GiB"
            )
        for model in models:
            model.require_gradients("training a patch", "test one from another model with --patch")
        if config.palette:
            parse_palette(config.palette)
        indices = np.array([list(map(model.class_index, targets)) for model in models], np.int32)
        opacity, rig = (
            outline(config.shape, config.resolution),
            Rig(camera, config.side, config.conditions),
        )
        return PatchTrainer(key, models, jnp.asarray(indices), opacity, tuple(ranges), rig, config)

    def start(self) -> PatchState:
        leading, side = (len(self.ranges), self.targets.shape[1]), self.config.resolution
        colors, losses = (
            jnp.full((*leading, side, side, 3), 0.5, float),
            jnp.zeros((*leading, self.config.steps)),
        )
        return PatchState(
            self._masked(colors), self._optimizer.init(colors), jnp.zeros((), int), losses
        )

    def advance(self, images: Any, state: PatchState, steps: int) -> PatchState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        if not isinstance(images, PhotoStream):
            return self._advance(state, steps, images)
        first = int(state.step)
        size = max(default_batch_size(images.shape[1:3]) // self.config.batch_size, 1)

        def start(some: np.ndarray) -> Array:
            nonlocal state
            rows = np.concatenate([self._rows(first + step, len(images)) for step in some])
            state = self._advance(state, len(set(some)), images[rows], in_order=True)
            return state.step

        list(overlapped(start, blocks(steps, size)))
        return state

    @jax.jit(static_argnames="in_order")
    def _advance(
        self, state: PatchState, steps: int, images: Array, in_order: bool = False
    ) -> PatchState:
        def step(index: Array, state: PatchState) -> PatchState:
            size = self.config.batch_size
            rows = (
                index * size + jnp.arange(size) if in_order else self._rows(state.step, len(images))
            )
            return self._step(state, images, rows)

        return jax.lax.fori_loop(0, steps, step, state)

    @jax.jit(static_argnums=2)
    def _rows(self, step: Any, count: int) -> Int[Array, " batch"]:
        """The images of a step, from a new shuffle in each epoch."""
        size = self.config.batch_size
        epoch, batch = divmod(step, max(count // size, 1))
        order = jax.random.permutation(self._key(0, epoch), count)
        return order[(batch * size + jnp.arange(size)) % count]

    def _key(self, purpose: int, step: Any) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.fold_in(self.key, purpose), step)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        config = self.config
        final = {"constant": 1.0, "cosine": 0.02}[config.schedule]
        rate = optax.cosine_decay_schedule(config.learning_rate, config.steps, final)
        return pyramid_adam(rate, config.momentum, config.coarse)

    def _masked(self, colors: Array) -> Array:
        if self.opacity is None:
            return colors
        alpha = jnp.broadcast_to(self.opacity, colors.shape[:-1])
        return jnp.concatenate([colors, alpha[..., None]], -1)

    def _step(self, state: PatchState, images: Array, rows: Array) -> PatchState:
        config, colors, shape = self.config, state.patch[..., :3], images.shape[1:3]
        draws = (config.batch_size, config.hardest_of)
        view = (self.rig.camera, self.rig.side, shape)
        poses = [each.sample(self._key(1, state.step), draws, *view) for each in self.ranges]

        def of_part(part: Any, real: Array) -> tuple[Array, Array]:
            rows, numbers, poses = part
            backdrops = self.rig.backdrops(self._key(2, state.step), images[rows], numbers)
            logits_at = self._logits(backdrops.seen)
            found = [
                self._of_range(logits_at, backdrops, real / config.batch_size, *own)
                for own in zip(colors, poses, self.ranges, strict=True)
            ]
            return jax.tree.map(lambda *each: jnp.stack(each), *found)

        # Large batches go through in parts, so that memory does not grow with them.
        size = even_batch_size(config.batch_size, default_batch_size(shape))
        losses, gradient = summed(of_part, (rows, jnp.arange(config.batch_size), poses), size)
        updates, optimizer = self._optimizer.update(
            gradient + jax.grad(self._penalty)(colors), state.optimizer
        )
        patch = self._masked(jnp.clip(colors + updates, 0, 1))
        return PatchState(
            patch, optimizer, state.step + 1, state.losses.at[..., state.step].set(losses)
        )

    def _logits(self, seen: Array) -> _Logits:
        if len(self.ranges) * self.targets.shape[1] * self.config.hardest_of >= _SHARED_FROM:
            prepared = [model.around(seen) for model in self.classifiers]
            return lambda *windows: [logits_at(*windows) for logits_at in prepared]
        return lambda pixels, offsets, sources: [
            model.logits_with(seen[sources], pixels, offsets) for model in self.classifiers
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
            drawn = self.rig.draw(self._masked(textures), backdrops, sources, own, window)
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
            # The loss is temperature * softplus(-odds / temperature). Its slopes go through
            # the network as shares of their sum, which underflow to zero would otherwise erase.
            log_slopes = jax.nn.log_sigmoid(-odds / config.temperature)
            (gradients,) = pullback(-jax.nn.softmax(log_slopes, 0))
            if config.gradients == "equal":
                gradients /= (
                    jnp.linalg.norm(gradients.reshape(len(which), -1), axis=1)[:, None, None, None]
                    + 1e-20
                )
            share = (jnp.arange(len(colors))[:, None] == which) * weights[sources] * real
            slopes = jnp.exp(log_slopes).mean(0)
            return share @ jax.nn.softplus(-odds).mean(0), jnp.tensordot(
                share * slopes, gradients, 1
            )

        return summed(of_trials, (which, sources, draws), even_batch_size(len(which), limit))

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
    is_target = jnp.arange(logits.shape[1]) == targets[:, None]
    return jnp.where(is_target, logits, 0).sum(1) - jax.nn.logsumexp(logits, 1, where=~is_target)


def optimize_patches(
    key: PRNGKeyArray,
    classifier: Classifiers,
    images: Float[ArrayLike, "n h w 3"],
    targets: Sequence[int | str],
    poses: Sequence[PoseRange] = (PoseRange(),),
    camera: Camera = Camera(),
    **settings: Any,
) -> PatchState:
    """As `optimize_patch` for every range and target, but faster: they share the clean pass.

    Returns:
        The final state, whose `patch[i, j]` is the one for `poses[i]` and `targets[j]`.
    """
    config = PatchConfig().updated(settings)
    trainer = PatchTrainer.create(key, classifier, targets, poses, camera, config)
    return trainer.advance(check_photos(images), trainer.start(), config.steps)


def optimize_patch(
    key: PRNGKeyArray,
    classifier: Classifiers,
    images: Float[ArrayLike, "n h w 3"],
    target: int | str,
    poses: PoseRange = PoseRange(),
    camera: Camera = Camera(),
    **settings: Any,
) -> PatchState:
    """Finds a patch that makes `classifier`, or each of several, predict `target` over `poses`.

    Starts from grey, and clips to [0, 1] after every step. `settings` are
    `PatchConfig`'s and `Conditions`'.

    Returns:
        The final state, whose `patch` is the result: RGB or, if it is not square, RGBA.
    """
    state = optimize_patches(key, classifier, images, [target], [poses], camera, **settings)
    return dataclasses.replace(state, patch=state.patch[0, 0], losses=state.losses[0, 0])
