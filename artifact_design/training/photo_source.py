"""Labelled photographs as a source for the training loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt8

from artifact_design.synthesis.augment import AUGMENTATIONS, augment, sample_strengths
from patch3d.core.checks import as_float
from patch3d.core.pytree import pytree
from patch3d.data.photos import Photos

_VALIDATION_SHARE = 10  # One photo in this many.
_MILDER = 0.5  # Photos already have light, blur and noise of their own.


@pytree
class PhotoSource:
    """Draws mildly augmented photos for training, and holds others out for validation."""

    pixels: UInt8[Array, "n h w 3"]
    labels: Int[Array, " n"]
    held_pixels: UInt8[Array, "m h w 3"]
    held_labels: Int[Array, " m"]

    @staticmethod
    def create(photos: Photos) -> "PhotoSource":
        """Holds out the last tenth of each class, where frames of one track lie together."""
        labels = np.asarray(photos.labels)
        held = np.zeros(len(labels), bool)
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            first_held = len(rows) - len(rows) // _VALIDATION_SHARE
            held[rows[first_held:]] = True
        if not held.any():
            held[-1] = True
        return PhotoSource(
            pixels=jnp.asarray(photos.pixels[~held]),
            labels=jnp.asarray(labels[~held]),
            held_pixels=jnp.asarray(photos.pixels[held]),
            held_labels=jnp.asarray(labels[held]),
        )

    @property
    def image_size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def epoch_size(self) -> int:
        return len(self.labels)

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        def draw_one(key: PRNGKeyArray) -> tuple[Array, Array]:
            draw_key, strength_key, augment_key = jax.random.split(key, 3)
            limits = np.array([self.epoch_size, len(AUGMENTATIONS)])
            row, leading = jax.random.randint(draw_key, (2,), 0, limits)
            strengths = _MILDER * sample_strengths(strength_key, leading)
            return augment(augment_key, as_float(self.pixels[row]), strengths), self.labels[row]

        return jax.vmap(draw_one)(jax.random.split(key, size))

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return as_float(self.held_pixels), self.held_labels
