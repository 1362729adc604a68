"""The instantiation operator: from a standard to labelled images (design paper, Definition 2)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.signs.standard import Standard
from artifact_design.synthesis.augment import (
    AUGMENTATIONS,
    augment,
    costly_steps,
    gaussian_matrix,
    sample_strengths,
)
from artifact_design.synthesis.scene_files import load_scenes
from artifact_design.synthesis.scenes import HELD_OUT, Scenes
from patch3d.core.batching import default_batch_size, index_blocks, map_batches, prefetched
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.core.sharding import device_count, map_on_devices
from patch3d.core.warp import adjugate, from_unit_square, project

HELD_OUT_VIEWS = 2 * HELD_OUT  # The scenes and their mirror images.
VARIANTS = 15  # For each leading augmentation, so 225 images for each class in each view.
_VALIDATION_SHARE = 30  # One image in this many, from the training scenes.
_VALIDATED = 75  # Of each class: the whole validation split, with the paper's scenes.
_SORTED = 4096  # Recipes examined in each call, so that every split compiles the same shape.
MAX_SPLIT_BYTES = 8 * 2**30


def epoch_size(classes: int, scenes: int) -> int:
    """The images in `instantiate`'s training split, with so many scenes of each shape."""
    each = 2 * (scenes - HELD_OUT) * len(AUGMENTATIONS) * VARIANTS
    return classes * (each - math.ceil(each / _VALIDATION_SHARE))


class Recipe(NamedTuple):
    """What determines an image. View 2i is scene i, and view 2i + 1 its mirror image."""

    key: PRNGKeyArray
    label: Int[Array, "*n"]
    view: Int[Array, "*n"]
    leading: Int[Array, "*n"]

    @property
    def strengths(self) -> Float[Array, "n 15"]:
        keys = jax.vmap(jax.random.split)(self.key)[:, 0]
        return jax.vmap(sample_strengths)(keys, self.leading)


@pytree
class Synthesizer:
    """Every sign set into every view, so that an image costs only its augmentation.

    Attributes:
        grounds: The views, with black where `colors` go.
        shares: How much of each pixel each of a class's changing regions covers.
        slots: Those regions' rows in `colors`.
    """

    grounds: Float[Array, "k views h w 3"]
    shares: Float[Array, "k views regions h w"]
    lights: Float[Array, "k views 3"]
    slots: Int[Array, "k regions"]
    colors: Float[Array, "free 3"]
    shapes: Int[Array, " k"]

    @staticmethod
    def create(
        standard: Standard, scenes: Scenes | str | None = None, changing: Sequence[int] = ()
    ) -> "Synthesizer":
        """`scenes` may be a source for `load_scenes`. Left out, they are the `paper` ones.

        The free regions of the `changing` classes are solid, and follow `colors`.
        """
        if not isinstance(scenes, Scenes):
            scenes = load_scenes(scenes or "paper", standard)
        shapes, count = scenes.blurs.shape
        if shapes < len(standard.distinct_blanks) or count <= HELD_OUT:
            raise InputError(
                f"got {count} scenes for each of {shapes} shapes; give at least {HELD_OUT + 1} "
                f"for each of the standard's {len(standard.distinct_blanks)} blanks"
            )
        labels, indices = np.array(standard.free if changing else [], np.int32).reshape(-1, 2).T
        most = np.bincount(labels, minlength=1).max()
        drawings = [
            sign.painted(indices[labels == label].tolist() * (label in changing), most)
            for label, sign in enumerate(standard.signs)
        ]
        firsts = np.searchsorted(labels, range(len(drawings)))
        slots = np.minimum(firsts[:, None] + np.arange(most), len(labels) - 1)
        own = slots, standard.free_colors[: len(labels)], standard.shapes
        return Synthesizer(*_place(np.stack(drawings), own[2], scenes), *map(jnp.asarray, own))

    @property
    def image_size(self) -> tuple[int, int]:
        return self.grounds.shape[2], self.grounds.shape[3]

    @property
    def training_views(self) -> int:
        return self.grounds.shape[1] - HELD_OUT_VIEWS

    @property
    def epoch_size(self) -> int:
        return epoch_size(len(self.shapes), self.grounds.shape[1] // 2)

    def with_colors(self, colors: Float[Array, "free 3"]) -> "Synthesizer":
        return dataclasses.replace(self, colors=colors)

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The first images of `instantiate`'s validation split, and their labels."""
        columns = _split_columns(self, "validation", _VALIDATED * len(self.shapes))
        return _render_numbered(key, self, *columns), jnp.asarray(columns[1])

    def render(self, recipes: Recipe, skipping: bool = False) -> Float[Array, "n h w 3"]:
        """The images of a batch of recipes. Differentiable in `colors`.

        `skipping` leaves out augmentations that no image needs; it pays if they are sorted so.
        """
        strengths = recipes.strengths
        needed = jax.vmap(costly_steps)(strengths).any(0) if skipping else None

        def one(recipe: Recipe, strengths: Array) -> Array:
            key, label, view, _ = recipe
            seen = self.grounds[label, view]
            for region in range(self.slots.shape[1]):
                color = self.colors[self.slots[label, region]] * self.lights[label, view]
                seen += self.shares[label, view, region, :, :, None] * color
            return augment(jax.random.split(key)[1], seen, strengths, needed)

        return jax.vmap(one)(recipes, strengths)

    def draw(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Recipe:
        """Fresh recipes of the given classes, in the training scenes only."""
        image_key, view_key, leading_key = jax.random.split(key, 3)
        views = jax.random.randint(view_key, labels.shape, 0, self.training_views)
        leading = jax.random.randint(leading_key, labels.shape, 0, len(AUGMENTATIONS))
        return Recipe(jax.random.split(image_key, len(labels)), labels, views, leading)

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Fresh training images, and their labels."""
        label_key, recipe_key = jax.random.split(key)
        labels = jax.random.randint(label_key, (size,), 0, len(self.shapes))
        return map_on_devices(self.render, self.draw(recipe_key, labels)), labels


def _defocus(image: Array, sigma: Array) -> Array:
    rows, cols = (gaussian_matrix(length, sigma, 5) for length in image.shape[:2])
    return jnp.einsum("ih,hwc,jw->ijc", rows, image, cols)


@jax.jit
def _place(drawings: Array, shapes: Array, scenes: Scenes) -> tuple[Array, Array, Array]:
    """Mirrors the scenes, never the signs, and draws each sign into each view."""

    def view(drawing: Array, scene: Scenes) -> tuple[Array, ...]:
        height, width, _ = scene.backgrounds.shape
        image_from_canvas = from_unit_square(scene.corners * np.array([width, height]))
        matrix = adjugate(image_from_canvas) * np.array([[len(drawing)], [len(drawing)], [1]])
        layers, _ = project(drawing, matrix / (height * width), (height, width))
        alpha = layers[..., 3:4]
        sign = layers[..., :3] * scene.lights + alpha * scene.glares
        ground = scene.backgrounds * (1 - alpha) + sign
        blurred = _defocus(jnp.dstack([ground, layers[..., 4:]]), scene.blurs)
        return blurred[..., :3], jnp.moveaxis(blurred[..., 3:], -1, 0), scene.lights

    def views(sign: tuple[Array, Array]) -> Any:
        own = jax.tree.map(lambda leaf: leaf[sign[1]], scenes)
        corners = own.corners.at[..., 0].set(1 - own.corners[..., 0])[:, np.array([1, 0, 3, 2])]
        mirrored = dataclasses.replace(
            own, backgrounds=own.backgrounds[:, :, ::-1], corners=corners
        )
        both = jax.tree.map(
            lambda *pair: jnp.stack(pair, 1).reshape(-1, *pair[0].shape[1:]), own, mirrored
        )
        return map_batches(jax.vmap(partial(view, sign[0])), both, 16)

    return jax.lax.map(views, (drawings, shapes))


class Split(NamedTuple):
    """Labelled images. `scenes` numbers each image's scene, which its mirror image shares."""

    images: Float[np.ndarray, "n h w 3"]
    labels: Int[np.ndarray, " n"]
    scenes: Int[np.ndarray, " n"]


class Dataset(NamedTuple):
    train: Split
    validation: Split
    test: Split


def instantiate(
    key: PRNGKeyArray,
    standard: Standard,
    scenes: Scenes | str | None = None,
    most: int | None = None,
) -> Dataset:
    """The paper's data set: for seven classes, 15,225 + 525 + 6,300 images of 48 x 48 pixels.

    The test images lie in held-out scenes. One key gives the same scenes and
    augmentations under every standard. `most` limits each split to its first
    images, which are evenly spread.
    """
    synthesizer = Synthesizer.create(standard, scenes)
    return Dataset(*(render_split(key, synthesizer, name, most) for name in Dataset._fields))


def render_split(
    key: PRNGKeyArray, synthesizer: Synthesizer, name: str, most: int | None = None
) -> Split:
    """One part of `instantiate`'s result, or its first `most` images, which are evenly spread."""
    labels = _split_columns(synthesizer, name, most)[1]
    shape = (len(labels), *synthesizer.grounds.shape[2:])
    if 4 * math.prod(shape) > MAX_SPLIT_BYTES:
        raise InputError(
            f"{len(labels):,} {name} images exceed the limit of {MAX_SPLIT_BYTES >> 30} GiB in "
            "memory; use fewer scenes. Training needs no stored images"
        )
    # Small blocks reuse their memory, where large ones get fresh pages from the system.
    return Split(*map_split(key, synthesizer, name, np.asarray, most, 2))


def map_split(
    key: PRNGKeyArray,
    synthesizer: Synthesizer,
    name: str,
    function: Callable[[Array], np.ndarray],
    most: int | None = None,
    batches: int = 8,
) -> tuple[np.ndarray, Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """What `function` makes of each of a split's images, with their labels and scenes.

    It gets so many `batches` from each device at a time, in no particular order.
    """
    columns = _, labels, views, _ = _split_columns(synthesizer, name, most)
    needs = [
        _needs(key, *(c[rows] for c in columns)) for rows in index_blocks(len(labels), _SORTED)
    ]
    order = np.lexsort(np.concatenate(needs)[: len(labels)].T)
    size = batches * device_count() * default_batch_size(synthesizer.image_size)

    def start(rows: np.ndarray) -> Array:
        return _render_numbered(key, synthesizer, *(column[rows] for column in columns))

    results = None
    for rows, images in prefetched(start, map(order.take, index_blocks(len(labels), size))):
        found = function(images)
        if results is None:
            results = np.empty((len(labels), *found.shape[1:]), found.dtype)
        results[rows] = found
    first = np.asarray(synthesizer.shapes)[labels] * (synthesizer.grounds.shape[1] // 2)
    return np.asarray(results), labels, first + views // 2


def _split_columns(synthesizer: Synthesizer, name: str, most: int | None) -> tuple[np.ndarray, ...]:
    """Each image's number in the whole data set, its label, view and leading augmentation."""
    classes, views = synthesizer.grounds.shape[:2]
    shape = (VARIANTS, len(AUGMENTATIONS), views, classes)
    variant, turn, view, label = np.indices(shape, np.int32).reshape(4, -1)
    leading = (turn + view * classes + label) % len(AUGMENTATIONS)  # So a short prefix meets all.
    held_out = view >= synthesizer.training_views
    # Every thirtieth image of a class, counted so as to meet all views and augmentations.
    counter = (view * len(AUGMENTATIONS) + leading) * VARIANTS + variant
    validation = ~held_out & (counter % _VALIDATION_SHARE == 0)
    chosen = {"train": ~held_out & ~validation, "validation": validation, "test": held_out}[name]
    index = np.flatnonzero(chosen)[:most]
    return index.astype(np.int32), label[index], view[index], leading[index]


def _numbered(key: PRNGKeyArray, numbers: Array, *columns: Array) -> Recipe:
    return Recipe(jax.vmap(jax.random.fold_in, (None, 0))(key, numbers), *columns)


@jax.jit
def _needs(key: PRNGKeyArray, *columns: Array) -> Bool[Array, "n 4"]:
    return jax.vmap(costly_steps)(_numbered(key, *columns).strengths)


@jax.jit
def _render_numbered(key: PRNGKeyArray, synthesizer: Synthesizer, *columns: Array) -> Array:
    render = partial(synthesizer.render, skipping=True)
    size = default_batch_size(synthesizer.image_size) // 4
    return map_on_devices(lambda some: map_batches(render, some, size), _numbered(key, *columns))
