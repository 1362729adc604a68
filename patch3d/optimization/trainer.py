"""Optimising patches in expectation over images and poses (pose paper, Eq. 4)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from patch3d.core.batching import (
    MAX_BYTES_IN_MEMORY,
    default_batch_size,
    device_memory,
    index_blocks,
    prefetched,
)
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.core.sharding import replicate
from patch3d.data.photos import PhotoStream
from patch3d.goals.aim import DEFAULT_GOAL, Aim
from patch3d.optimization.config import PatchConfig
from patch3d.optimization.objective import Objective
from patch3d.optimization.pyramid_adam import pyramid_adam
from patch3d.rendering.geometry import Camera
from patch3d.rendering.poses import PoseRange
from patch3d.victims.victim import Victim

GREY = 0.5
"""The colour from which a patch starts."""

_SHUFFLING, _POSES, _CONDITIONS = range(3)  # What a key is for.
_STATE_SHARE = 1 / 8  # Of a device's memory. A step holds copies of the state, and activations.
_STREAMED = 8  # Batches of streamed photos in a call, whose fixed cost they share.
_BYTES_PER_TEXEL = 12 * 7  # Its colour, and two moments at each of three levels.


def most_patches(resolution: int) -> int:
    """How many patches of so many texels on a side the device can train at once."""
    room = min(MAX_BYTES_IN_MEMORY, _STATE_SHARE * device_memory())
    return max(int(room // (resolution**2 * _BYTES_PER_TEXEL)), 1)


class Surfaces(NamedTuple):
    """For each target, a flat object as RGBA, and the texels of it that its patch covers."""

    pictures: Float[np.ndarray, "targets r r 4"]
    areas: Bool[np.ndarray, "targets r r"]


@pytree
class PatchState:
    """Patches after `step` steps. `losses[..., i]` is step i's mean of -log p(goal met).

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
        victims: Sequence[Victim],
        targets: Sequence[int | str] | None,
        ranges: Sequence[PoseRange],
        camera: Camera,
        config: PatchConfig,
        *,
        goal: str = DEFAULT_GOAL,
        outline: np.ndarray | None = None,
        surfaces: Surfaces | None = None,
    ) -> "PatchTrainer":
        """Checks the arguments, which are those of `optimize_patches`.

        `outline` is the opacity of a patch that is not square, with one value for each texel.
        """
        patches_per_range = 1 if targets is None else len(targets)
        count = patches_per_range * len(ranges)
        state_bytes = count * config.resolution**2 * _BYTES_PER_TEXEL
        if not victims or not 0 < state_bytes <= MAX_BYTES_IN_MEMORY:
            raise InputError(
                f"got {len(victims)} models and {count:,} patches of {config.resolution} texels; "
                f"give at least one of each, within {MAX_BYTES_IN_MEMORY >> 30} GiB"
            )
        for victim in victims:
            victim.require_gradients("training a patch", "test one from another model with --patch")
        if config.palette:
            parse_palette(config.palette)  # Refuses a faulty one before anything is compiled.
        shape = (patches_per_range, config.resolution, config.resolution)
        if surfaces and (surfaces.pictures.shape, surfaces.areas.shape) != ((*shape, 4), shape):
            raise InputError(f"give surfaces of shape {(*shape, 4)}, with areas of shape {shape}")
        alpha = surfaces.pictures[..., 3] if surfaces else outline
        objective = Objective(
            victims=tuple(victims),
            aims=tuple(Aim.create(victim, goal, targets) for victim in victims),
            opacity=None if alpha is None else jnp.broadcast_to(alpha, shape),
            ranges=tuple(ranges),
            rig=config.rig(camera),
            config=config,
        )
        return PatchTrainer(key, objective, surfaces)

    @property
    def config(self) -> PatchConfig:
        return self.objective.config

    def start(self) -> PatchState:
        """Grey patches, on their surfaces if they have any."""
        side = self.config.resolution
        colors = jnp.full((*self.objective.shape, side, side, 3), GREY, float)
        if self.surfaces:
            colors = jnp.where(
                self.surfaces.areas[..., None], colors, self.surfaces.pictures[..., :3]
            )
        return PatchState(
            patch=self.objective.masked(colors),
            optimizer=self._optimizer.init(colors),
            step=jnp.zeros((), int),
            losses=jnp.zeros((*self.objective.shape, self.config.steps)),
        )

    def advance(self, images: Any, state: PatchState, steps: int) -> PatchState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        if not isinstance(images, PhotoStream):
            return self._advance(state, steps, images)
        first_step = int(state.step)
        state = replicate(state)  # It comes back so, and would otherwise compile twice.
        photos_per_call = _STREAMED * default_batch_size(images.shape[1:3])
        steps_per_call = max(photos_per_call // self.config.batch_size, 1)

        def start(offsets: np.ndarray) -> Array:
            nonlocal state
            rows = np.concatenate([self._rows(first_step + step, len(images)) for step in offsets])
            distinct_steps = len(set(offsets))  # The last block is padded with repeats.
            state = self._advance(state, distinct_steps, images[rows], in_order=True)
            return state.step

        list(prefetched(start, index_blocks(steps, steps_per_call)))
        return state

    @jax.jit(static_argnames="in_order")
    def _advance(
        self, state: PatchState, steps: int, images: Array, in_order: bool = False
    ) -> PatchState:
        """With `in_order`, `images` holds the batches of these steps, one after another."""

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
        order = jax.random.permutation(self._key(_SHUFFLING, epoch), count)
        return order[(batch * size + jnp.arange(size)) % count]

    def _key(self, purpose: int, step: Any) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.fold_in(self.key, purpose), step)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        config = self.config
        final_share = {"constant": 1.0, "cosine": 0.02}[config.schedule]
        rate = optax.cosine_decay_schedule(config.learning_rate, config.steps, final_share)
        return pyramid_adam(rate, config.momentum, config.coarse)

    def _step(self, state: PatchState, images: Array, rows: Array) -> PatchState:
        colors = state.patch[..., :3]
        pose_key = self._key(_POSES, state.step)
        shot_key = self._key(_CONDITIONS, state.step)
        progress = state.step / self.config.steps
        loss, gradient = self.objective.value_and_grad(
            pose_key, shot_key, colors, images, rows, progress
        )
        is_free = self.surfaces.areas[..., None] if self.surfaces else 1
        updates, optimizer = self._optimizer.update(gradient * is_free, state.optimizer)
        patch = self.objective.masked(jnp.clip(colors + updates * is_free, 0, 1))
        losses = state.losses.at[..., state.step].set(loss)
        return PatchState(patch, optimizer, state.step + 1, losses)
