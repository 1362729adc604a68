"""The instantiation operator: from a standard to labelled images (design paper, Definition 2)."""

import dataclasses
from typing import NamedTuple

import dm_pix as pix
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from artifact_design.augment import AUGMENTATIONS, augment, sample_strengths
from artifact_design.scenes import Scenes, generate_scenes
from artifact_design.standard import Standard, print_on
from patch3d.core.batching import blocks, default_batch_size, map_batches
from patch3d.core.pytree import pytree
from patch3d.core.warp import project

HELD_OUT_VIEWS = 4  # Two scenes of each shape, and their mirror images.
VARIANTS = 15  # For each leading augmentation, so 225 images for each class in each view.
_VALIDATION_SHARE = 30  # One image in this many, from the training scenes.
_BLOCK = 1024  # Images in each call to the device, so that every split compiles the same shape.
_SCENE_SEED = 0  # The scenes are part of the data set, so they are the same in every run.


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
    colors: Float[Array, "k 3"]
    solid: Bool[Array, " k"]
    shapes: Int[Array, " k"]

    @staticmethod
    def create(standard: Standard, scenes: Scenes | None = None) -> "Synthesizer":
        """Without `scenes`, uses the built-in ones."""
        if scenes is None:
            scenes = generate_scenes(jax.random.key(_SCENE_SEED), int(standard.shapes.max()) + 1)
        grounds, pictograms, lights = _place(standard, scenes)
        return Synthesizer(
            grounds,
            pictograms,
            lights,
            standard.colors,
            standard.solid,
            jnp.asarray(standard.shapes),
        )

    @property
    def image_size(self) -> tuple[int, int]:
        return self.grounds.shape[2], self.grounds.shape[3]

    @property
    def training_views(self) -> int:
        return self.grounds.shape[1] - HELD_OUT_VIEWS

    def with_colors(self, colors: Float[Array, "k 3"]) -> "Synthesizer":
        return dataclasses.replace(self, colors=colors, solid=jnp.ones_like(self.solid))

    def render(self, recipes: Recipe) -> Float[Array, "n h w 3"]:
        """The images of a batch of recipes. Differentiable in `colors`."""

        def one(recipe: Recipe) -> Array:
            key, label, view, leading = recipe
            ground, pictogram = self.grounds[label, view], self.pictograms[label, view]
            color, solid, light = self.colors[label], self.solid[label], self.lights[label, view]
            strength_key, augment_key = jax.random.split(key)
            strengths = sample_strengths(strength_key, leading)
            seen = print_on(ground, pictogram, color, solid, light)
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
def _place(standard: Standard, scenes: Scenes) -> tuple[Array, Array, Array]:
    """Mirrors the scenes, never the signs, and draws each sign into each view."""

    def view(
        drawing: Array, background: Array, box: Array, light: Array, blur: Array
    ) -> tuple[Array, ...]:
        (height, width, _), texels = background.shape, len(drawing)
        scale = texels / (box[2] * width)
        left, top = texels / 2 - scale * box[0] * width, texels / 2 - scale * box[1] * height
        matrix = jnp.array([[scale, 0, left], [0, scale, top], [0, 0, 1]])
        layers, _ = project(drawing, matrix, (height, width))
        ground = background * (1 - layers[..., 3:4]) + layers[..., :3] * light
        return _defocus(ground, blur), _defocus(layers[..., 4:], blur), light

    def with_mirror(original: Array, mirrored: Array) -> Array:
        both = jnp.stack([original, mirrored], 2)
        return both.reshape(len(both), -1, *both.shape[3:])[standard.shapes]

    views = (
        with_mirror(scenes.backgrounds, scenes.backgrounds[..., ::-1, :]),
        with_mirror(scenes.boxes, scenes.boxes.at[..., 0].set(1 - scenes.boxes[..., 0])),
        with_mirror(scenes.lights, scenes.lights),
        with_mirror(scenes.blurs, scenes.blurs),
    )
    drawings = jnp.concatenate([standard.blanks, standard.pictograms], -1)
    return jax.lax.map(lambda sign: jax.vmap(view, (None, 0, 0, 0, 0))(*sign), (drawings, *views))


class Split(NamedTuple):
    """Labelled images. `scenes` numbers each image's scene among those of its shape."""

    images: Float[np.ndarray, "n h w 3"]
    labels: Int[np.ndarray, " n"]
    scenes: Int[np.ndarray, " n"]


class Dataset(NamedTuple):
    train: Split
    validation: Split
    test: Split


def instantiate(key: PRNGKeyArray, standard: Standard, scenes: Scenes | None = None) -> Dataset:
    """The paper's data set: for seven classes, 15,225 + 525 + 6,300 images of 48 x 48 pixels.

    The test images lie in held-out scenes. One key gives the same scenes and
    augmentations under every standard.
    """
    synthesizer = Synthesizer.create(standard, scenes)
    return Dataset(*(render_split(key, synthesizer, name) for name in Dataset._fields))


def render_split(
    key: PRNGKeyArray, synthesizer: Synthesizer, name: str, most: int | None = None
) -> Split:
    """One part of `instantiate`'s result, or its first `most` images, which are evenly spread."""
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
    images = np.empty((len(index), *synthesizer.grounds.shape[2:]), np.float32)
    for rows in blocks(len(index), _BLOCK):
        numbers = index[rows]
        columns = (numbers, label[numbers], view[numbers], leading[numbers])
        images[rows] = _render_numbered(key, synthesizer, *columns)
    return Split(images, label[index], view[index] // 2)


@jax.jit
def _render_numbered(key: PRNGKeyArray, synthesizer: Synthesizer, *columns: Array) -> Array:
    recipes = Recipe(jax.vmap(jax.random.fold_in, (None, 0))(key, columns[0]), *columns[1:])
    return map_batches(synthesizer.render, recipes, default_batch_size(synthesizer.image_size))
