"""A standard: how the artifacts of each class look (design paper, Definition 1)."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from artifact_design.drawings import Drawing
from patch3d.core import plots
from patch3d.core.classifier import find_class
from patch3d.core.pytree import pytree, static

Color = Sequence[float] | Array | None  # RGB in [0, 1], or None for a drawing's own.


@dataclasses.dataclass(frozen=True)
class Sign:
    """One class's entry in a standard's file."""

    name: str
    blank: Drawing
    pictogram: Drawing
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

    @staticmethod
    def from_signs(name: str, signs: Sequence[Sign], colors: Sequence[Color]) -> "Standard":
        pictograms = np.stack([sign.pictogram.pixels for sign in signs])
        totals = pictograms.sum((1, 2), dtype=float)
        inks = [t[:3] / t[3] if c is None else c for c, t in zip(colors, totals, strict=True)]
        return Standard(
            jnp.asarray(np.stack([sign.blank.pixels for sign in signs])),
            jnp.asarray(pictograms),
            jnp.asarray(np.array(inks, np.float32)),
            jnp.asarray(np.array([color is not None for color in colors])),
            name,
            tuple(signs),
        )

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(sign.name for sign in self.signs)

    @property
    def distinct_blanks(self) -> list[Drawing]:
        return list(dict.fromkeys(sign.blank for sign in self.signs))

    @property
    def shapes(self) -> np.ndarray:
        """For each class, the index of its blank among the distinct ones."""
        return np.array(list(map(self.distinct_blanks.index, (sign.blank for sign in self.signs))))

    def classes(self, names: str | None) -> list[int]:
        """The indices of classes given with commas between them; of all, for None."""
        if names is None:
            return list(range(len(self.signs)))
        return list(dict.fromkeys(find_class(self.class_names, word) for word in names.split(",")))

    def with_colors(
        self, colors: Float[ArrayLike, "k 3"], classes: Sequence[int] | None = None
    ) -> "Standard":
        """The same signs, with the pictograms of `classes` (or all) each in one solid colour."""
        colors = jnp.asarray(colors, self.colors.dtype)
        if colors.shape != self.colors.shape:
            raise ValueError(f"got colors of shape {colors.shape}; give {self.colors.shape}")
        chosen = np.isin(np.arange(len(colors)), range(len(colors)) if classes is None else classes)
        colors = jnp.where(chosen[:, None], colors, self.colors)
        return dataclasses.replace(self, colors=colors, solid=self.solid | chosen)

    def with_pictogram(self, index: int, pictogram: Drawing, color: Color) -> "Standard":
        """The same signs but one, which gets this pictogram."""
        signs = list(self.signs)
        colors: list[Color] = [
            c if solid else None for c, solid in zip(self.colors, self.solid, strict=True)
        ]
        signs[index], colors[index] = dataclasses.replace(signs[index], pictogram=pictogram), color
        return Standard.from_signs(self.name, signs, colors)

    def artwork(self) -> Float[Array, "k r r 3"]:
        """The signs on white."""
        blanks = self.blanks[..., :3] + 1 - self.blanks[..., 3:]
        return print_on(
            blanks, self.pictograms, self.colors[:, None, None], self.solid[:, None, None, None]
        )

    def _repr_png_(self) -> bytes:
        artwork, rows = self.artwork(), [np.s_[i : i + 8] for i in range(0, len(self.signs), 8)]
        return plots.gallery([list(artwork[r]) for r in rows], [self.class_names[r] for r in rows])


def print_on(
    ground: Array, pictogram: Array, color: Array, solid: Array, light: ArrayLike = 1.0
) -> Array:
    """Composites a lit pictogram, in `color` if `solid`, over RGB `ground`."""
    ink, alpha = pictogram[..., :3], pictogram[..., 3:]
    return ground * (1 - alpha) + jnp.where(solid, color * alpha, ink) * light
