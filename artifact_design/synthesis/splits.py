"""Rendering a split of the fixed data set, whole or a block at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.synthesis.augment import costly_steps
from artifact_design.synthesis.numbering import VIEWS_PER_SCENE, Entries
from artifact_design.synthesis.synthesizer import Recipe, Synthesizer, render_entries
from patch3d.core.batching import MAX_BYTES_IN_MEMORY, default_batch_size, index_blocks, prefetched
from patch3d.core.errors import InputError
from patch3d.core.sharding import device_count

_EXAMINED_AT_ONCE = 4096  # Recipes in each call, so that every split compiles the same shape.
# Small blocks reuse their memory, where large ones get fresh pages from the system.
_STORED_BATCHES = 2


class Split(NamedTuple):
    """Labelled images in [0, 1].

    `scenes` numbers each image's scene, which the scene's mirror image shares.
    """

    images: Float[np.ndarray, "n h w 3"]
    labels: Int[np.ndarray, " n"]
    scenes: Int[np.ndarray, " n"]


class MappedSplit(NamedTuple):
    """A function's result for each image of a split, with the image's label and scene."""

    results: np.ndarray
    labels: Int[np.ndarray, " n"]
    scenes: Int[np.ndarray, " n"]


def render_split(
    key: PRNGKeyArray, synthesizer: Synthesizer, name: str, most: int | None = None
) -> Split:
    """The `train`, `validation` or `test` split, or its first `most` images.

    The first images are evenly spread over classes, views and augmentations.
    """
    count = np.size(synthesizer.entries(name, most).label)
    image_bytes = math.prod(synthesizer.grounds.shape[2:]) * np.dtype(np.float32).itemsize
    if count * image_bytes > MAX_BYTES_IN_MEMORY:
        raise InputError(
            f"{count:,} {name} images exceed the limit of {MAX_BYTES_IN_MEMORY >> 30} GiB in "
            "memory; use fewer scenes. Training needs no stored images"
        )
    mapped = map_split(key, synthesizer, name, np.asarray, most=most, batches=_STORED_BATCHES)
    return Split(images=mapped.results, labels=mapped.labels, scenes=mapped.scenes)


def map_split(
    key: PRNGKeyArray,
    synthesizer: Synthesizer,
    name: str,
    function: Callable[[Array], np.ndarray],
    most: int | None = None,
    batches: int = 8,
) -> MappedSplit:
    """Applies a function to a split's images, without holding them all in memory.

    Args:
        key: Determines the data set's augmentations.
        synthesizer: The signs in their scenes.
        name: `train`, `validation` or `test`.
        function: Maps a block of images to one result for each. The blocks come in no
            particular order, and the results are put back into the split's.
        most: Limits the split to its first images.
        batches: The size of a block, in batches for each device.
    """
    entries = synthesizer.entries(name, most)
    labels = np.asarray(entries.label)
    order = _order_by_needs(key, entries)
    block_size = batches * device_count() * default_batch_size(synthesizer.image_size)
    blocks = map(order.take, index_blocks(len(labels), block_size))

    def start_rendering(rows: np.ndarray) -> Array:
        return render_entries(key, synthesizer, entries.take(rows))

    results = None
    for rows, images in prefetched(start_rendering, blocks):
        block_results = function(images)
        if results is None:
            results = np.empty((len(labels), *block_results.shape[1:]), block_results.dtype)
        results[rows] = block_results

    first_scenes = np.asarray(synthesizer.shapes)[labels] * synthesizer.scene_count
    scenes = first_scenes + np.asarray(entries.view) // VIEWS_PER_SCENE
    return MappedSplit(results=np.asarray(results), labels=labels, scenes=scenes)


def _order_by_needs(key: PRNGKeyArray, entries: Entries) -> Int[np.ndarray, " n"]:
    """An order in which neighbours need the same costly steps, so batches can skip the rest."""
    count = np.size(entries.label)
    needs = [_needs(key, entries.take(rows)) for rows in index_blocks(count, _EXAMINED_AT_ONCE)]
    return np.lexsort(np.concatenate(needs)[:count].T)


@jax.jit
def _needs(key: PRNGKeyArray, entries: Entries) -> Bool[Array, "n 4"]:
    return jax.vmap(costly_steps)(Recipe.of_entries(key, entries).strengths)
