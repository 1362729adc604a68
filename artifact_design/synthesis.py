"""The instantiation operator: from a standard to labelled images (design paper, Definition 2)."""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.augment import AUGMENTATIONS, augment, sample_strengths
from artifact_design.scene_files import load_scenes
from artifact_design.scenes import HELD_OUT, Scenes
from artifact_design.standard import Standard, print_on
from patch3d.core.batching import blocks, default_batch_size, map_batches
from patch3d.core.pytree import pytree
from patch3d.core.warp import adjugate, from_unit_square, project

HELD_OUT_VIEWS = 2 * HELD_OUT  # The scenes and their mirror images.
VARIANTS = 15  # For each leading augmentation, so 225 images for each class in each view.
_VALIDATION_SHARE = 30  # One image in this many, from the training scenes.
_VALIDATED = 75  # Of each class: the whole validation split, with the paper's scenes.
_BLOCK = 1024  # Images in each call to the device, so that every split compiles the same shape.
MAX_SPLIT_BYTES = 8 * 2**30


class Recipe(NamedTuple):
    """What determines an image. View 2i is scene i, and view 2i + 1 its mirror image."""

    key: PRNGKeyArray
    label: Int[Array, "*n"]
    view: Int[Array, "*n"]
    leading: Int[Array, "*n"]


@pytree
class Synthesizer:
    """Every sign set into every view, so that an image costs only its augmentation."""

    grounds: Float[Array, "k views h w 3"]
    pictograms: Float[Array, "k views h w 4"]
    lights: Float[Array, "k views 3"]
    glares: Float[Array, "k views 3"]
    colors: Float[Array, "k 3"]
    solid: Bool[Array, " k"]
    shapes: Int[Array, " k"]

    @staticmethod
    def create(standard: Standard, scenes: Scenes | str | None = None) -> "Synthesizer":
        """`scenes` may be a source for `load_scenes`. Left out, they are the `paper` ones."""
        if not isinstance(scenes, Scenes):
            scenes = load_scenes(scenes or "paper", standard)
        shapes, count = scenes.blurs.shape
        if shapes < len(standard.distinct_blanks) or count <= HELD_OUT:
            raise ValueError(
                f"got {count} scenes for each of {shapes} shapes; give at least {HELD_OUT + 1} "
                f"for each of the standard's {len(standard.distinct_blanks)} blanks"
            )
        drawings = jnp.concatenate([standard.blanks, standard.pictograms], -1)
        grounds, pictograms, lights, glares = _place(drawings, standard.shapes, scenes)
        classes = standard.colors, standard.solid, jnp.asarray(standard.shapes)
        return Synthesizer(grounds, pictograms, lights, glares, *classes)

    @property
    def image_size(self) -> tuple[int, int]:
        return self.grounds.shape[2], self.grounds.shape[3]

    @property
    def training_views(self) -> int:
        return self.grounds.shape[1] - HELD_OUT_VIEWS

    @property
    def epoch_size(self) -> int:
        """The images in `instantiate`'s training split."""
        each = self.training_views * len(AUGMENTATIONS) * VARIANTS
        return len(self.colors) * (each - math.ceil(each / _VALIDATION_SHARE))

    def with_colors(self, colors: Float[Array, "k 3"], chosen: Any = True) -> "Synthesizer":
        """With the pictograms in these colours where `chosen`."""
        chosen = jnp.broadcast_to(chosen, self.solid.shape)
        colors = jnp.where(chosen[:, None], colors, self.colors)
        return dataclasses.replace(self, colors=colors, solid=self.solid | chosen)

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The first images of `instantiate`'s validation split, and their labels."""
        columns = _split_columns(self, "validation", _VALIDATED * len(self.colors))
        return _render_numbered(key, self, *columns), jnp.asarray(columns[1])

    def render(self, recipes: Recipe) -> Float[Array, "n h w 3"]:
        """The images of a batch of recipes. Differentiable in `colors`."""

        def one(recipe: Recipe) -> Array:
            key, label, view, leading = recipe
            ground, pictogram = self.grounds[label, view], self.pictograms[label, view]
            color, solid, light = self.colors[label], self.solid[label], self.lights[label, view]
            strength_key, augment_key = jax.random.split(key)
            strengths = sample_strengths(strength_key, leading)
            seen = print_on(ground, pictogram, color, solid, light)
            seen += pictogram[..., 3:] * self.glares[label, view]
            return augment(augment_key, seen, strengths)

        return jax.vmap(one)(recipes)

    def draw(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Recipe:
        """Fresh recipes of the given classes, in the training scenes only."""
        image_key, view_key, leading_key = jax.random.split(key, 3)
        views = jax.random.randint(view_key, labels.shape, 0, self.training_views)
        leading = jax.random.randint(leading_key, labels.shape, 0, len(AUGMENTATIONS))
        return Recipe(jax.random.split(image_key, len(labels)), labels, views, leading)

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Fresh training images, and their labels."""
        label_key, recipe_key = jax.random.split(key)
        labels = jax.random.randint(label_key, (size,), 0, len(self.colors))
        return self.render(self.draw(recipe_key, labels)), labels


def _defocus(image: Array, sigma: Array) -> Array:
    padded = jnp.pad(image, [(5, 5), (5, 5), (0, 0)], "edge")
    return pix.gaussian_blur(padded, sigma, 11, padding="VALID")


@jax.jit
def _place(drawings: Array, shapes: Array, scenes: Scenes) -> tuple[Array, Array, Array, Array]:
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
        return blurred[..., :3], blurred[..., 3:], scene.lights, scene.glares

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
    columns = _split_columns(synthesizer, name, most)
    _, labels, views, _ = columns
    shape = (len(labels), *synthesizer.grounds.shape[2:])
    if 4 * math.prod(shape) > MAX_SPLIT_BYTES:
        raise ValueError(
            f"{len(labels):,} {name} images exceed the limit of {MAX_SPLIT_BYTES >> 30} GiB in "
            "memory; use fewer scenes. Training needs no stored images"
        )
    images = np.empty(shape, np.float32)
    for rows in blocks(len(labels), _BLOCK):
        images[rows] = _render_numbered(key, synthesizer, *(column[rows] for column in columns))
    first = np.asarray(synthesizer.shapes)[labels] * (synthesizer.grounds.shape[1] // 2)
    return Split(images, labels, first + views // 2)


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


@jax.jit
def _render_numbered(key: PRNGKeyArray, synthesizer: Synthesizer, *columns: Array) -> Array:
    recipes = Recipe(jax.vmap(jax.random.fold_in, (None, 0))(key, columns[0]), *columns[1:])
    return map_batches(synthesizer.render, recipes, default_batch_size(synthesizer.image_size))
