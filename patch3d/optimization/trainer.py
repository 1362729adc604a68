"""Optimising patches in expectation over images and poses (pose paper, Eq. 4)."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, device_memory, index_blocks, prefetched
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.core.sharding import replicate
from patch3d.data.patch_file import outline
from patch3d.data.photos import PhotoStream, check_photos
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.objective import Objective
from patch3d.optimization.pyramid_adam import pyramid_adam
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.rendering.render import Rig
from patch3d.victims.classifier import Classifier

_MAX_STATE_BYTES = 8 * 2**30
_STATE_SHARE = 1 / 8  # Of a device's memory. A step holds copies of the state, and activations.
_STREAMED = 8  # Batches of streamed photos in a call, whose fixed cost they share.
_BYTES_PER_TEXEL = 12 * 7  # Its colour, and two moments at each of three levels.

Classifiers = Classifier | Sequence[Classifier]


def most_patches(resolution: int) -> int:
    """How many patches of so many texels on a side the device can train at once."""
    room = min(_MAX_STATE_BYTES, _STATE_SHARE * device_memory())
    return max(int(room // (resolution**2 * _BYTES_PER_TEXEL)), 1)


class Surfaces(NamedTuple):
    """For each target, a flat object as RGBA, and the texels of it that its patch covers."""

    pictures: Float[np.ndarray, "targets r r 4"]
    areas: Bool[np.ndarray, "targets r r"]


@pytree
class PatchState:
    """Patches after `step` steps. `losses[..., i]` is step i's mean of -log p(target).

    Of several patches, the leading axes are the pose ranges and the targets.
    """

    patch: Float[Array, "*k r r channels"]
    optimizer: Any
    step: Int[Array, ""]
    losses: Float[Array, "*k steps"]


@pytree
class PatchTrainer:
    """The optimisation as a start and a jitted way to advance, so that callers can checkpoint.

    It trains a patch for every range and target. All see the same images, and each
    comes out as if it had been trained alone.
    """

    key: PRNGKeyArray
    objective: Objective
    surfaces: Surfaces | None

    @staticmethod
    def create(
        key: PRNGKeyArray,
        classifier: Classifiers,
        targets: Sequence[int | str],
        ranges: Sequence[PoseRange],
        camera: Camera,
        config: PatchConfig,
        surfaces: Surfaces | None = None,
    ) -> "PatchTrainer":
        models = (classifier,) if isinstance(classifier, Classifier) else tuple(classifier)
        count = len(targets) * len(ranges)
        if (
            not models
            or not 0 < count * config.resolution**2 * _BYTES_PER_TEXEL <= _MAX_STATE_BYTES
        ):
            raise InputError(
                f"got {len(models)} models and {count:,} patches of {config.resolution} texels; "
                f"give at least one of each, within {_MAX_STATE_BYTES >> 30} GiB"
            )
        for model in models:
            model.require_gradients("training a patch", "test one from another model with --patch")
        if config.palette:
            parse_palette(config.palette)
        indices = np.array([list(map(model.class_index, targets)) for model in models], np.int32)
        shape = (len(targets), config.resolution, config.resolution)
        if surfaces and (surfaces.pictures.shape, surfaces.areas.shape) != ((*shape, 4), shape):
            raise InputError(f"give surfaces of shape {(*shape, 4)}, with areas of shape {shape}")
        alpha = surfaces.pictures[..., 3] if surfaces else outline(config.shape, config.resolution)
        opacity = None if alpha is None else jnp.broadcast_to(alpha, shape)
        rig = Rig(camera, config.side, config.conditions)
        objective = Objective(models, jnp.asarray(indices), opacity, tuple(ranges), rig, config)
        return PatchTrainer(key, objective, surfaces)

    @property
    def config(self) -> PatchConfig:
        return self.objective.config

    def start(self) -> PatchState:
        leading, side = self.objective.shape, self.config.resolution
        colors = jnp.full((*leading, side, side, 3), 0.5, float)
        if self.surfaces:
            colors = jnp.where(
                self.surfaces.areas[..., None], colors, self.surfaces.pictures[..., :3]
            )
        patch, losses = self.objective.masked(colors), jnp.zeros((*leading, self.config.steps))
        return PatchState(patch, self._optimizer.init(colors), jnp.zeros((), int), losses)

    def advance(self, images: Any, state: PatchState, steps: int) -> PatchState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        if not isinstance(images, PhotoStream):
            return self._advance(state, steps, images)
        first, state = int(state.step), replicate(state)  # As it comes back, so it compiles once.
        size = max(_STREAMED * default_batch_size(images.shape[1:3]) // self.config.batch_size, 1)

        def start(some: np.ndarray) -> Array:
            nonlocal state
            rows = np.concatenate([self._rows(first + step, len(images)) for step in some])
            state = self._advance(state, len(set(some)), images[rows], in_order=True)
            return state.step

        list(prefetched(start, index_blocks(steps, size)))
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

    def _step(self, state: PatchState, images: Array, rows: Array) -> PatchState:
        colors, keys = state.patch[..., :3], (self._key(1, state.step), self._key(2, state.step))
        loss, gradient = self.objective.value_and_grad(*keys, colors, images, rows)
        free = self.surfaces.areas[..., None] if self.surfaces else 1
        updates, optimizer = self._optimizer.update(gradient * free, state.optimizer)
        patch = self.objective.masked(jnp.clip(colors + updates * free, 0, 1))
        losses = state.losses.at[..., state.step].set(loss)
        return PatchState(patch, optimizer, state.step + 1, losses)


def optimize_patches(
    key: PRNGKeyArray,
    classifier: Classifiers,
    images: Float[ArrayLike, "n h w c"],
    targets: Sequence[int | str],
    poses: Sequence[PoseRange] = (PoseRange(),),
    camera: Camera = Camera(),
    surfaces: Surfaces | None = None,
    **settings: Any,
) -> PatchState:
    """As `optimize_patch` for every range and target, but faster: they share the clean pass.

    With `surfaces`, each patch is a sticker on an object, and the result shows both.

    Returns:
        The final state, whose `patch[i, j]` is the one for `poses[i]` and `targets[j]`.
    """
    config = PatchConfig().with_keywords(settings)
    trainer = PatchTrainer.create(key, classifier, targets, poses, camera, config, surfaces)
    return trainer.advance(check_photos(images), trainer.start(), config.steps)


def optimize_patch(
    key: PRNGKeyArray,
    classifier: Classifiers,
    images: Float[ArrayLike, "n h w c"],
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
