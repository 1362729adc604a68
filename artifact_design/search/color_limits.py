"""The colours that a search may choose, and moving among them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its slow submodules load on first use.
from jaxtyping import Array, Bool, Float, Int

from artifact_design.search.color_vision import contrast, difference
from artifact_design.signs.standard import Color, Region, Sign, Standard
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree, static
from patch3d.core.settings import Settings, setting

_BENEATH = 0.1  # A colour that lies under this share of a region is a ground of it.
_SHOWN = 0.02  # A colour that covers this share of a region is one of its colours.
_TONES = 16  # Colours are told apart in so many steps of each channel.
_ROUNDS = 3  # Of moving one region of each sign at a time, where several are free.


def _lattice(low: float, count: int) -> np.ndarray:
    """Points that fill a cube up to 1, those nearest to zero first."""
    points = np.linspace(low, 1, count, dtype=np.float32)[np.indices([count] * 3).reshape(3, -1).T]
    return points[np.argsort(np.abs(points).sum(1), kind="stable")]


@dataclasses.dataclass(frozen=True)
class ColorLimits(Settings):
    min_contrast: float = setting(
        3.0,
        "The least WCAG contrast with the ground, also for colour-blind people; 1 is no limit.",
        1,
        21,
    )
    max_difference: float | None = setting(
        None, "The greatest CIELAB distance from the original colour.", 0, 1000
    )
    inks: str | None = setting(None, "The only colours to use, as in 000000,c1121c,navy.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inks:
            parse_palette(self.inks)


def grounds(sign: Sign) -> Iterator[tuple[int, int, Color]]:
    """Each region's index with each ground that shows beside it: its index, and its colour.

    The blank has the index -1.
    """
    owners = np.where(sign.blank.pixels[..., 3] > 0.5, -1, -2)
    found = []
    for index, region in enumerate(sign.regions):
        alpha = region.drawing.pixels[..., 3]
        covered = alpha >= alpha.max() / 2
        under = dataclasses.replace(sign, regions=sign.regions[:index]).painted()[covered, :3]
        codes = owners[covered] * 17**3 + np.round(16 * under).astype(int) @ [17**2, 17, 1]
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            if count >= _BENEATH * len(codes) and code // 17**3 >= -1:
                found.append((index, int(code // 17**3), np.median(under[codes == code], 0)))
        owners[covered] = index
    for index, owner, color in found:
        if (owners == owner).mean() > 0.005:
            yield index, owner, tuple(color.tolist())


def colors_on(region: Region, ground: Color) -> list[Color]:
    """A region's one colour, or else each that it is drawn in.

    Blended edges do not count. Nor do holes that are painted in the ground's colour.
    """
    if region.color:
        return [region.color]
    alpha = region.drawing.pixels[..., 3]
    covered = alpha >= alpha.max() / 2
    colors = region.drawing.pixels[..., :3] / alpha[..., None].clip(1e-6)
    like_ground = np.abs(colors - ground).max(-1) < 1 / _TONES
    enclosed = scipy.ndimage.binary_fill_holes(covered & ~like_ground)
    inked = covered & ~(like_ground & enclosed)
    steps = scipy.ndimage.morphological_gradient(colors, (2, 2, 1)).max(-1)
    flat = inked & (steps < 1 / _TONES)
    if not flat.any():
        return [region.mean_color]
    samples = colors[flat]
    _, tones = np.unique(np.round(_TONES * samples), axis=0, return_inverse=True)
    counts = np.bincount(tones)
    shown = np.flatnonzero(counts >= min(_SHOWN * len(samples), counts.max()))
    return [tuple(np.median(samples[tones == tone], 0).tolist()) for tone in shown]


def least_contrast(sign: Sign) -> Float[np.ndarray, " visions"] | None:
    """Under each vision, the lowest of any region's colour on its ground, if either is free."""
    pairs = [
        (color, ground)
        for index, owner, ground in grounds(sign)
        if sign.regions[index].free or (owner >= 0 and sign.regions[owner].free)
        for color in colors_on(sign.regions[index], ground)
    ]
    return np.asarray(_contrast(*np.array(pairs).swapaxes(0, 1))).min(0) if pairs else None


_contrast = jax.jit(contrast)


@pytree
class Constraints:
    """Limits on the colours of a standard's free regions.

    The allowed set is not convex, so each move takes the best of many candidates.

    Attributes:
        labels: Each region's class.
        turns: Its place among the free regions of its class, or -1 if it is not to change.
        partners: The free regions that it must contrast with; -1 stands for the colour
            in `fixed`, and -2 for none.
    """

    originals: Float[Array, "free 3"]
    labels: Int[Array, " free"]
    turns: Int[Array, " free"]
    partners: Int[Array, "free p"]
    fixed: Float[Array, "free p 3"]
    min_contrast: Any
    max_difference: Any
    inks: Float[Array, "inks 3"] | None
    most_turns: int = static()

    @staticmethod
    def create(standard: Standard, limits: ColorLimits, classes: Sequence[int]) -> "Constraints":
        """Refuses limits that no colours meet."""
        slots = {place: slot for slot, place in enumerate(standard.free)}
        labels = np.array([label for label, _ in slots], np.int32)
        if not np.isin(labels, classes).any():
            raise InputError("no region of those classes is free; name some as free_regions")
        pairs: list[list[tuple[int, Color]]] = [[] for _ in slots]
        for label, sign in enumerate(standard.signs):
            for index, owner, color in grounds(sign):
                upper, lower = slots.get((label, index), -1), slots.get((label, owner), -1)
                if upper >= 0:
                    pairs[upper].append((lower, color))
                if lower >= 0:
                    pairs[lower] += [(upper, own) for own in colors_on(sign.regions[index], color)]
        most = max(1, *map(len, pairs))
        pairs = [own + [(-2, (0, 0, 0))] * (most - len(own)) for own in pairs]
        turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
        constraints = Constraints(
            jnp.asarray(standard.free_colors),
            jnp.asarray(labels),
            jnp.asarray(np.where(np.isin(labels, classes), turns, -1)),
            jnp.asarray([[partner for partner, _ in own] for own in pairs]),
            jnp.asarray([[color for _, color in own] for own in pairs], float),
            limits.min_contrast,
            limits.max_difference,
            jnp.asarray(parse_palette(limits.inks)) if limits.inks else None,
            int(turns.max()) + 1,
        )
        allowed = np.asarray(constraints.allows(constraints.nearest(constraints.originals)))
        if not allowed.all():
            label, index = standard.free[allowed.argmin()]
            given = ", ".join(f"{k}={v}" for k, v in limits.values().items() if v is not None)
            raise InputError(
                f"found no colour for the {standard.signs[label].regions[index].name} of "
                f"{standard.signs[label].name!r} within {given}; relax one of them"
            )
        return constraints

    def _shortfall(
        self, candidates: Float[Array, "free c 3"], colors: Float[Array, "free 3"]
    ) -> Float[Array, "free c"]:
        """How far each candidate is from being allowed, if the other regions keep `colors`."""
        others = jnp.where(self.partners[..., None] >= 0, colors[self.partners], self.fixed)
        pair = candidates[:, :, None], others[:, None]
        exported = (jnp.round(255 * each) / 255 for each in pair)
        least = jnp.minimum(contrast(*pair), contrast(*exported)).min(-1)
        short = jnp.where(self.partners[:, None] > -2, self.min_contrast - least, 0).clip(0).sum(-1)
        if self.max_difference is not None:
            short += (difference(candidates, self.originals[:, None]) - self.max_difference).clip(0)
        return short

    @jax.jit
    def allows(self, colors: Float[Array, "free 3"]) -> Bool[Array, " free"]:
        """Whether each colour keeps the contrast and the difference, up to rounding."""
        return (self._shortfall(colors[:, None], colors)[:, 0] <= 1e-5) | (self.turns < 0)

    def _best(self, colors: Array, candidates: Array, costs: Array, rounds: int = 1) -> Array:
        """For each region in turn, the cheapest candidate among those that fall least short."""

        def move(turn: Array, colors: Array) -> Array:
            short = self._shortfall(candidates, colors)
            choice = jnp.where(short <= short.min(1, keepdims=True), costs, jnp.inf).argmin(1)
            moving = self.turns == turn % self.most_turns
            return jnp.where(moving[:, None], candidates[jnp.arange(len(colors)), choice], colors)

        return jax.lax.fori_loop(0, rounds * self.most_turns, move, colors)

    @jax.jit
    def nearest(self, targets: Float[Array, "free 3"]) -> Float[Array, "free 3"]:
        """Allowed colours near `targets`: those themselves, if they are allowed."""
        choices = _lattice(0, 16) if self.inks is None else self.inks
        candidates = jnp.broadcast_to(choices, (len(targets), *choices.shape))
        if self.inks is None:
            candidates = jnp.hstack([targets[:, None], self.originals[:, None], candidates])

        def towards(goal: Array, start: Array) -> Array:
            return self._best(
                start, candidates, ((candidates - goal[:, None]) ** 2).sum(-1), _ROUNDS
            )

        # Moves from allowed colours stay allowed, so the way leads from the originals if need be.
        direct = towards(targets, jnp.where(self.turns[:, None] < 0, self.originals, targets))
        safe = towards(targets, towards(self.originals, self.originals))
        return jnp.where(self.whole_signs(self.allows(direct))[:, None], direct, safe)

    def whole_signs(self, allowed: Bool[Array, "*n free"]) -> Bool[Array, "*n free"]:
        """For each region, whether all regions of its sign are allowed."""
        return (allowed[..., None, :] | (self.labels[:, None] != self.labels)).all(-1)

    def descend(
        self, aims: Float[Array, "free 3"], gradient: Float[Array, "free 3"], size: float
    ) -> tuple[Float[Array, "free 3"], Float[Array, "free 3"]]:
        """The steepest allowed step within `size` on each channel: new aims, and their colours.

        Where no limit binds, it follows the gradient's sign. Inks lie too far apart to step
        between, so with them the aims move freely, and the colours are the nearest allowed.
        """
        if self.inks is not None:
            aims = jnp.clip(aims - size * jnp.sign(gradient), 0, 1)
            return aims, self.nearest(aims)
        candidates = jnp.clip(aims[:, None] + size * _lattice(-1, 7), 0, 1)
        colors = self._best(
            aims, candidates, ((candidates - aims[:, None]) * gradient[:, None]).sum(-1)
        )
        return colors, colors
