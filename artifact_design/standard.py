"""A standard: how the artifacts of each class look (design paper, Definition 1)."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from patch3d.core.pytree import pytree, static


@dataclasses.dataclass(frozen=True)
class Sign:
    """One class's entry in a standard's file."""

    name: str
    blank: Path
    pictogram: Path
    gtsrb_class: int | None = None


@pytree
class Standard:
    """Each class is a pictogram over a blank, both RGBA with colours multiplied by alpha.

    Attributes:
        colors: The pictogram's one colour where `solid`. Elsewhere the drawing
            keeps its own colours, and this is their mean.
    """

    blanks: Float[Array, "k r r 4"]
    pictograms: Float[Array, "k r r 4"]
    colors: Float[Array, "k 3"]
    solid: Bool[Array, " k"]
    name: str = static()
    signs: tuple[Sign, ...] = static()

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(sign.name for sign in self.signs)

    @property
    def shapes(self) -> np.ndarray:
        """For each class, the index of its blank among the distinct ones."""
        blanks = list(dict.fromkeys(sign.blank for sign in self.signs))
        return np.array([blanks.index(sign.blank) for sign in self.signs])

    def with_colors(self, colors: Float[ArrayLike, "k 3"]) -> "Standard":
        """The same signs with each pictogram in one solid colour."""
        colors = jnp.asarray(colors, self.colors.dtype)
        if colors.shape != self.colors.shape:
            raise ValueError(f"got colors of shape {colors.shape}; give {self.colors.shape}")
        return dataclasses.replace(self, colors=colors, solid=jnp.ones_like(self.solid))

    def artwork(self) -> Float[Array, "k r r 3"]:
        """The signs on white."""
        blanks = self.blanks[..., :3] + 1 - self.blanks[..., 3:]
        return print_on(
            blanks, self.pictograms, self.colors[:, None, None], self.solid[:, None, None, None]
        )


def print_on(
    ground: Array, pictogram: Array, color: Array, solid: Array, light: ArrayLike = 1.0
) -> Array:
    """Composites a lit pictogram, in `color` if `solid`, over RGB `ground`."""
    ink, alpha = pictogram[..., :3], pictogram[..., 3:]
    return ground * (1 - alpha) + jnp.where(solid, color * alpha, ink) * light
