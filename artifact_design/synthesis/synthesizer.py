"""The instantiation operator: from a standard to labelled images (design paper, Definition 2)."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from artifact_design.signs.standard import Standard
from artifact_design.synthesis.augment import (
    AUGMENTATIONS,
    augment,
    costly_steps,
    sample_strengths,
)
from artifact_design.synthesis.numbering import (
    HELD_OUT_VIEWS,
    VIEWS_PER_SCENE,
    Entries,
    epoch_size,
    split_entries,
)
from artifact_design.synthesis.scenes import HELD_OUT, Scenes, built_in_scenes
from artifact_design.synthesis.views import place_signs
from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.core.sharding import map_on_devices

_VALIDATED = 75  # Images of each class: the whole validation split, with the paper's scenes.
_SKIPPING_DIVISOR = 4  # A smaller batch more often has a costly step that none of it needs.


class Recipe(NamedTuple):
    """What determines an image, or each image of a batch.

    Attributes:
        key: Gives the strengths of the augmentations, their directions and the noise.
        label: The sign's class.
        view: View 2i is scene i, and view 2i + 1 its mirror image.
        leading: The index of the augmentation that the image is sure to get.
    """

    key: PRNGKeyArray
    label: Int[Array, "*n"]
    view: Int[Array, "*n"]
    leading: Int[Array, "*n"]

    @staticmethod
    def of_entries(key: PRNGKeyArray, entries: Entries) -> "Recipe":
        """The recipes of images of the data set. Each one's key derives from its number."""
        return Recipe(
            key=jax.vmap(jax.random.fold_in, (None, 0))(key, entries.number),
            label=jnp.asarray(entries.label),
            view=jnp.asarray(entries.view),
            leading=jnp.asarray(entries.leading),
        )

    @property
    def strengths(self) -> Float[Array, "n 15"]:
        """The strength of each augmentation in each image of a batch."""
        strength_keys = jax.vmap(jax.random.split)(self.key)[:, 0]
        return jax.vmap(sample_strengths)(strength_keys, self.leading)

    @property
    def augment_key(self) -> PRNGKeyArray:
        """The half of one image's key that its strengths do not use."""
        return jax.random.split(self.key)[1]


@pytree
class Synthesizer:
    """Every sign set into every view, so that an image costs only its augmentation.

    Attributes:
        grounds: The views of each class, with black where `colors` go.
        shares: How much of each pixel each of a class's changing regions covers.
        lights: What white looks like in each view, less the glare.
        slots: The changing regions' rows in `colors`.
        colors: The RGB colours of the standard's free regions; empty if no class changes.
        shapes: For each class, the index of its blank.
    """

    grounds: Float[Array, "k views h w 3"]
    shares: Float[Array, "k views regions h w"]
    lights: Float[Array, "k views 3"]
    slots: Int[Array, "k regions"]
    colors: Float[Array, "free 3"]
    shapes: Int[Array, " k"]

    @staticmethod
    def create(
        standard: Standard, scenes: Scenes | None = None, changing: Sequence[int] = ()
    ) -> "Synthesizer":
        """Sets a standard's signs into scenes.

        Args:
            standard: The signs.
            scenes: The scenes of each of the standard's blanks. Left out, the `paper` ones.
            changing: The classes whose free regions are solid, and follow `colors`.
        """
        if scenes is None:
            scenes = built_in_scenes("paper", len(standard.distinct_blanks))
        _check_enough_scenes(scenes, standard)

        free = standard.free if changing else []
        free_labels, free_indices = np.array(free, np.int32).reshape(-1, 2).T
        most_regions = int(np.bincount(free_labels, minlength=1).max())
        drawings = []
        for label, sign in enumerate(standard.signs):
            apart = free_indices[free_labels == label].tolist() if label in changing else []
            drawings.append(sign.painted(apart, spare=most_regions))
        views = place_signs(np.stack(drawings), standard.shapes, scenes)

        # A class with fewer regions has spare slots. Their shares are zero, so any row will do.
        first_slots = np.searchsorted(free_labels, range(len(drawings)))
        slots = np.minimum(first_slots[:, None] + np.arange(most_regions), len(free) - 1)
        return Synthesizer(
            grounds=views.grounds,
            shares=views.shares,
            lights=views.lights,
            slots=jnp.asarray(slots),
            colors=jnp.asarray(standard.free_colors[: len(free)]),
            shapes=jnp.asarray(standard.shapes),
        )

    @property
    def image_size(self) -> tuple[int, int]:
        height, width, _ = self.grounds.shape[2:]
        return height, width

    @property
    def class_count(self) -> int:
        return len(self.shapes)

    @property
    def view_count(self) -> int:
        return self.grounds.shape[1]

    @property
    def scene_count(self) -> int:
        """The number of scenes of each shape."""
        return self.view_count // VIEWS_PER_SCENE

    @property
    def training_views(self) -> int:
        return self.view_count - HELD_OUT_VIEWS

    @property
    def epoch_size(self) -> int:
        return epoch_size(self.class_count, self.scene_count)

    def with_colors(self, colors: Float[ArrayLike, "free 3"]) -> "Synthesizer":
        return dataclasses.replace(self, colors=colors)  # type: ignore[arg-type]

    def entries(self, split: str, most: int | None = None) -> Entries:
        """The first `most` images of the data set's `train`, `validation` or `test` split."""
        return split_entries(split, self.class_count, self.view_count, most)

    def validation(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The first images of the data set's validation split, and their labels."""
        entries = self.entries("validation", most=_VALIDATED * self.class_count)
        return render_entries(key, self, entries), jnp.asarray(entries.label)

    def render(self, recipes: Recipe, skipping: bool = False) -> Float[Array, "n h w 3"]:
        """The images of a batch of recipes, in [0, 1]. Differentiable in `colors`.

        Args:
            recipes: One recipe for each image.
            skipping: Leaves out the costly augmentations that no image of the batch needs.
                This pays if the recipes are sorted by what they need.
        """
        strengths = recipes.strengths
        needed = None
        if skipping:
            needed = jax.vmap(costly_steps)(strengths).any(0)

        def render_one(recipe: Recipe, strengths: Array) -> Array:
            view = self._colored_view(recipe.label, recipe.view)
            return augment(recipe.augment_key, view, strengths, needed)

        return jax.vmap(render_one)(recipes, strengths)

    def _colored_view(self, label: Int[Array, ""], view: Int[Array, ""]) -> Float[Array, "h w 3"]:
        image = self.grounds[label, view]
        for region in range(self.slots.shape[1]):
            lit_color = self.colors[self.slots[label, region]] * self.lights[label, view]
            image += self.shares[label, view, region, :, :, None] * lit_color
        return image

    def draw(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Recipe:
        """Fresh recipes of the given classes, in the training scenes only."""
        image_key, view_key, leading_key = jax.random.split(key, 3)
        views = jax.random.randint(view_key, labels.shape, 0, self.training_views)
        leading = jax.random.randint(leading_key, labels.shape, 0, len(AUGMENTATIONS))
        return Recipe(jax.random.split(image_key, len(labels)), labels, views, leading)

    def batch(self, key: PRNGKeyArray, size: int) -> tuple[Array, Array]:
        """Fresh training images, and their labels."""
        label_key, recipe_key = jax.random.split(key)
        labels = jax.random.randint(label_key, (size,), 0, self.class_count)
        return map_on_devices(self.render, self.draw(recipe_key, labels)), labels


@jax.jit
def render_entries(
    key: PRNGKeyArray, synthesizer: Synthesizer, entries: Entries
) -> Float[Array, "n h w 3"]:
    """These images of the data set that `key` determines, computed on all devices."""
    render_batch = partial(synthesizer.render, skipping=True)
    batch_size = default_batch_size(synthesizer.image_size) // _SKIPPING_DIVISOR
    return map_on_devices(
        lambda recipes: map_batches(render_batch, recipes, batch_size),
        Recipe.of_entries(key, entries),
    )


def _check_enough_scenes(scenes: Scenes, standard: Standard) -> None:
    if not isinstance(scenes, Scenes):
        raise InputError(f"scenes is {scenes!r}; give the `Scenes` that `load_scenes` returns")
    shapes, count = scenes.blurs.shape
    blanks = len(standard.distinct_blanks)
    if shapes < blanks or count <= HELD_OUT:
        raise InputError(
            f"got {count} scenes for each of {shapes} shapes; give at least {HELD_OUT + 1} "
            f"for each of the standard's {blanks} blanks"
        )
