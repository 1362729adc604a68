"""Optimising a patch in expectation over images and poses (pose paper, Eq. 4)."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, even_batch_size, in_batches
from patch3d.core.checks import as_float, check_images
from patch3d.core.classifier import Classifier
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting
from patch3d.geometry import DEFAULT_SIDE, Camera
from patch3d.poses import PoseRange
from patch3d.render import patch_extents, render_window, window_shape


@dataclasses.dataclass(frozen=True)
class PatchConfig(Settings):
    """The paper fixes the steps and the batch; it is silent on the rest."""

    steps: int = setting(200, "Optimiser steps.", 1, 10**7)
    batch_size: int = setting(32, "Images in each step.", 1, 2**16)
    learning_rate: float = setting(0.05, "Adam's rate, on the [0, 1] pixel scale.", 1e-9, 1)
    schedule: str = setting("constant", "How that rate falls.", choices=("constant", "cosine"))
    resolution: int = setting(64, "The patch's side in texels.", 1, 2048)
    side: float = setting(DEFAULT_SIDE, "The patch's side, in the unit of distances.", 1e-6, 1e6)


def training_window(
    poses: PoseRange, camera: Camera, side: float, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The height and width of a window that holds the patch at any pose of the range."""
    with jax.ensure_compile_time_eval():
        extents = patch_extents(poses.lattice(camera, side, shape), camera, side, shape)
    return window_shape(1.02 * np.asarray(extents).max(0), shape)


@pytree
class PatchState:
    """A patch after `step` steps. `losses[i]` is step i's mean of -log p(target)."""

    patch: Float[Array, "ph pw 3"]
    optimizer: Any
    step: Int[Array, ""]
    losses: Float[Array, " steps"]


@pytree
class PatchTrainer:
    """The optimisation as a start and a jitted way to advance, so that callers can checkpoint."""

    key: PRNGKeyArray
    classifier: Classifier
    images: Array
    target: int
    poses: PoseRange = static()
    camera: Camera = static()
    config: PatchConfig = static()

    def start(self) -> PatchState:
        patch = jnp.full((self.config.resolution, self.config.resolution, 3), 0.5, float)
        losses = jnp.zeros(self.config.steps)
        return PatchState(patch, self._optimizer.init(patch), jnp.zeros((), int), losses)

    @jax.jit
    def advance(self, state: PatchState, steps: int) -> PatchState:
        """Takes `steps` more steps. Draws depend on the step number, never on the chunking."""
        window = training_window(self.poses, self.camera, self.config.side, self.images.shape[1:3])
        return jax.lax.fori_loop(0, steps, lambda _, state: self._step(state, window), state)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        config = self.config
        final = {"constant": 1.0, "cosine": 0.02}[config.schedule]
        return optax.adam(optax.cosine_decay_schedule(config.learning_rate, config.steps, final))

    def _step(self, state: PatchState, window: tuple[int, ...]) -> PatchState:
        config, count, shape = self.config, len(self.images), self.images.shape[1:3]
        order_key, pose_key = jax.random.split(self.key)
        per_epoch = max(count // config.batch_size, 1)
        order = jax.random.permutation(
            jax.random.fold_in(order_key, state.step // per_epoch), count
        )
        sample = jnp.arange(config.batch_size)
        indices = order[(state.step % per_epoch * config.batch_size + sample) % count]
        poses = self.poses.sample(
            jax.random.fold_in(pose_key, state.step), sample.shape, self.camera, config.side, shape
        )

        def loss(patch: Array, part: Any) -> Array:
            indices, poses, real = part
            images = as_float(self.images[indices])
            windows, offsets = jax.vmap(
                lambda image, pose: render_window(
                    patch, image, pose, self.camera, config.side, window
                )
            )(images, poses)
            logits = self.classifier.logits_with(images, windows, offsets)
            return -(jax.nn.log_softmax(logits)[:, self.target] * real).sum() / config.batch_size

        # Large batches go through in parts, so that memory does not grow with them.
        size = even_batch_size(config.batch_size, default_batch_size(shape))
        indices, poses = in_batches((indices, poses), size)
        real = (jnp.arange(indices.size) < config.batch_size).reshape(indices.shape)
        values, gradients = jax.lax.map(
            lambda part: jax.value_and_grad(loss)(state.patch, part), (indices, poses, real)
        )
        updates, optimizer = self._optimizer.update(gradients.sum(0), state.optimizer)
        patch = jnp.clip(state.patch + updates, 0, 1)
        losses = state.losses.at[state.step].set(values.sum())
        return PatchState(patch, optimizer, state.step + 1, losses)


def optimize_patch(
    key: PRNGKeyArray,
    classifier: Classifier,
    images: Float[ArrayLike, "n h w 3"],
    target: int | str,
    poses: PoseRange = PoseRange(),
    camera: Camera = Camera(),
    **settings: Any,
) -> PatchState:
    """Finds a patch that makes `classifier` predict `target` over a range of poses.

    Starts from grey, climbs the target's mean log-probability with Adam, and
    clips to [0, 1] after every step. `settings` are `PatchConfig`'s.

    Returns:
        The final state, whose `patch` is the result.
    """
    config = PatchConfig().updated(settings)
    photos, index = jnp.asarray(check_images(images)), classifier.class_index(target)
    trainer = PatchTrainer(key, classifier, photos, index, poses, camera, config)
    return trainer.advance(trainer.start(), config.steps)
