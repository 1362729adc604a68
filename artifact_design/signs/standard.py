"""A standard: how the artifacts of each class look (design paper, Definition 1)."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from artifact_design.signs.drawings import Drawing
from patch3d.core.errors import InputError
from patch3d.core.hashing import digest
from patch3d.core.names import find_class, hint, plain_name

SYMBOL = "symbol"  # The region that a pictogram fills.

Color = tuple[float, ...]  # RGB in [0, 1].


def as_color(channels: Any) -> Color:
    """In the fewest digits that give the same float32 values."""
    return tuple(float(str(channel)) for channel in np.asarray(channels, np.float32))


@dataclasses.dataclass(frozen=True)
class Region:
    """A layer of a sign, in one `color` or else as drawn. A search may recolour a `free` one."""

    name: str
    drawing: Drawing
    color: Color | None = None
    free: bool = True

    @property
    def kind(self) -> str:
        """The name without its number: `symbol` for `symbol 2`."""
        return plain_name(self.name).rstrip("0123456789 ")

    @property
    def mean_color(self) -> Color:
        """The solid colour, or else the drawing's mean colour, weighted by its opacity."""
        if self.color:
            return self.color
        totals = self.drawing.pixels.sum((0, 1), dtype=float)
        return as_color(totals[:3] / totals[3])

    def is_among(self, names: Collection[str]) -> bool:
        """Whether one of the names is this region's, with or without its number."""
        return bool({plain_name(self.name), self.kind} & set(map(plain_name, names)))


@dataclasses.dataclass(frozen=True)
class Sign:
    """One class of sign.

    Attributes:
        name: The class's name.
        blank: The plate without its regions. Signs with equal blanks share their scenes.
        regions: The layers over the blank, the first at the bottom.
        gtsrb_class: The class of its photographs in GTSRB, if it has any.
    """

    name: str
    blank: Drawing
    regions: tuple[Region, ...]
    gtsrb_class: int | None = None

    @property
    def symbols(self) -> list[Region]:
        return [region for region in self.regions if region.kind == SYMBOL]

    @property
    def bare(self) -> "Sign":
        """The sign without its symbols."""
        others = tuple(region for region in self.regions if region.kind != SYMBOL)
        return dataclasses.replace(self, regions=others)

    def painted(self, apart: Sequence[int] = (), spare: int = 0) -> Float[np.ndarray, "r r _c"]:
        """RGBA with colours multiplied by alpha, and then `spare` further channels.

        The regions numbered in `apart` are painted black, and each one's visible share goes
        into a further channel. Any colours for them can then be added.
        """
        canvas = np.pad(self.blank.pixels, [(0, 0), (0, 0), (0, spare)])
        for index, region in enumerate(self.regions):
            pixels = region.drawing.pixels
            canvas *= 1 - pixels[..., 3:]
            canvas[..., 3] += pixels[..., 3]
            if index in apart:
                canvas[..., 4 + apart.index(index)] += pixels[..., 3]
            else:
                canvas[..., :3] += (
                    pixels[..., 3:] * region.color if region.color else pixels[..., :3]
                )
        return canvas


@dataclasses.dataclass(frozen=True, repr=False)
class Standard:
    """The design of a set of signs. A sign's index in `signs` is its class's label."""

    name: str
    signs: tuple[Sign, ...]

    def __repr__(self) -> str:
        return f"<the standard {self.name}, of {len(self.signs)} classes>"

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(sign.name for sign in self.signs)

    @property
    def distinct_blanks(self) -> list[Drawing]:
        return list(dict.fromkeys(sign.blank for sign in self.signs))

    @property
    def shapes(self) -> np.ndarray:
        """For each class, the index of its blank among the distinct ones."""
        blanks = self.distinct_blanks
        return np.array([blanks.index(sign.blank) for sign in self.signs])

    @property
    def colors(self) -> Float[np.ndarray, "k 3"]:
        """The mean colour of each class's first symbol, or of its top region if it has none."""
        regions = ((sign.symbols or sign.regions[::-1])[0] for sign in self.signs)
        return np.array([region.mean_color for region in regions], np.float32)

    @property
    def free(self) -> list[tuple[int, int]]:
        """The class and the index of each free region. Searched colours come in this order."""
        return [
            (label, index)
            for label, sign in enumerate(self.signs)
            for index, region in enumerate(sign.regions)
            if region.free
        ]

    @property
    def free_colors(self) -> Float[np.ndarray, "free 3"]:
        colors = [self.signs[label].regions[index].mean_color for label, index in self.free]
        return np.array(colors, np.float32).reshape(-1, 3)

    @property
    def sha256(self) -> str:
        return digest([*(sign.painted() for sign in self.signs), np.array(self.free)])

    def classes(self, names: str | Sequence[str] | None) -> list[int]:
        """The indices of classes given in a list or with commas between them; of all, for None."""
        if names is None:
            return list(range(len(self.signs)))
        words = names.split(",") if isinstance(names, str) else names
        return list(dict.fromkeys(find_class(self.class_names, word) for word in words))

    def with_free(self, names: str | Collection[str] | None) -> "Standard":
        """A copy with just these regions free, as in `symbol,ground`. None changes nothing."""
        if names is None:
            return self
        names = names.split(",") if isinstance(names, str) else names
        regions = [region for sign in self.signs for region in sign.regions]
        for name in names:
            if not any(region.is_among([name]) for region in regions):
                known = dict.fromkeys(region.kind for region in regions)
                raise InputError(f"no sign has a region {name!r}; {hint(name, known)}")
        return self._with_regions(
            [
                [
                    dataclasses.replace(region, free=region.is_among(names))
                    for region in sign.regions
                ]
                for sign in self.signs
            ]
        )

    def with_colors(self, colors: ArrayLike, classes: Sequence[int] | None = None) -> "Standard":
        """A copy with each free region of `classes` (or of all) in one solid colour."""
        colors = np.asarray(colors)
        shape = (len(self.free), 3)
        if colors.shape != shape or not ((colors >= 0) & (colors <= 1)).all():
            raise InputError(
                f"got colors of shape {colors.shape}; give {shape}, RGB in [0, 1] for each "
                "free region"
            )
        regions = [list(sign.regions) for sign in self.signs]
        for (label, index), color in zip(self.free, colors, strict=True):
            if classes is None or label in classes:
                region = regions[label][index]
                regions[label][index] = dataclasses.replace(region, color=as_color(color))
        return self._with_regions(regions)

    def with_pictogram(self, label: int, pictogram: Drawing) -> "Standard":
        """A copy with this in place of one class's symbols, in their colour or else in black."""
        regions = [list(sign.regions) for sign in self.signs]
        old = self.signs[label].symbols
        color = next((region.color for region in old if region.color), (0.0, 0.0, 0.0))
        new = Region(SYMBOL, pictogram, color, any(region.free for region in old))
        regions[label] = [*self.signs[label].bare.regions, new]
        return self._with_regions(regions)

    def _with_regions(self, regions: Sequence[Sequence[Region]]) -> "Standard":
        signs = tuple(
            dataclasses.replace(sign, regions=tuple(layers))
            for sign, layers in zip(self.signs, regions, strict=True)
        )
        return Standard(self.name, signs)

    def artwork(self) -> Float[np.ndarray, "k r r 3"]:
        """The signs on white."""
        painted = np.stack([sign.painted() for sign in self.signs])
        return painted[..., :3] + 1 - painted[..., 3:]
