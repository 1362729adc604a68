"""The colours that `ColorLimits` allow on one standard, and moving among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from artifact_design.search.color_limits import ColorLimits
from artifact_design.search.color_vision import contrast, difference
from artifact_design.search.grounds import colors_on, grounds
from artifact_design.signs.standard import Color, Standard
from patch3d.core.color import parse_palette
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree, static

_FIXED = -1  # In place of a free region's row: a colour that the search cannot change.
_NOBODY = -2  # In place of a free region's row: padding.
_NEVER = -1  # In place of a turn: the region is not to change.
_ROUNDS = 3  # Of moving one region of each sign at a time, where several are free.
_NEAREST_LEVELS = 16  # For each channel, of the colours among which the nearest is sought.
_STEP_LEVELS = 7  # For each channel, of the steps among which the steepest is sought.
_ROUNDING = 1e-5


class _Partner(NamedTuple):
    """Something that a free region must contrast with: its row if it is free, and its colour."""

    row: int
    color: Color


@pytree
class Constraints:
    """Limits on the colours of a standard's free regions, with one row for each such region.

    The allowed set is not convex, so each move takes the best of many candidates.

    Attributes:
        originals: The regions' colours in the standard.
        labels: Each region's class.
        turns: Its place among the free regions of its class, or `_NEVER`. Regions of one sign
            limit each other, so they move in turn.
        partners: The rows of the regions that it must contrast with, or `_FIXED` or `_NOBODY`.
        fixed: The colours of the partners that are `_FIXED`.
        min_contrast, max_difference, inks: As in `ColorLimits`.
        most_turns: The greatest number of free regions in one sign.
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
        """The constraints on a search that changes `classes`. Refuses limits that nothing meets."""
        labels = np.array([label for label, _ in standard.free], np.int32)
        changing = np.isin(labels, classes)
        if not changing.any():
            raise InputError("no region of those classes is free; name some as free_regions")
        partners = _partners(standard)
        turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
        constraints = Constraints(
            originals=jnp.asarray(standard.free_colors),
            labels=jnp.asarray(labels),
            turns=jnp.asarray(np.where(changing, turns, _NEVER)),
            partners=jnp.asarray([[partner.row for partner in row] for row in partners]),
            fixed=jnp.asarray([[partner.color for partner in row] for row in partners], float),
            min_contrast=limits.min_contrast,
            max_difference=limits.max_difference,
            inks=jnp.asarray(parse_palette(",".join(limits.inks))) if limits.inks else None,
            most_turns=int(turns.max()) + 1,
        )
        _refuse_if_impossible(constraints, standard, limits)
        return constraints

    @property
    def unchanging(self) -> Bool[Array, " free"]:
        """Which regions belong to classes that the search leaves alone."""
        return self.turns == _NEVER

    @jax.jit
    def allows(self, colors: Float[ArrayLike, "free 3"]) -> Bool[Array, " free"]:
        """Whether each colour keeps the contrast and the difference, up to rounding."""
        colors = jnp.asarray(colors)
        return (self._shortfall(colors[:, None], colors)[:, 0] <= _ROUNDING) | self.unchanging

    def whole_signs(self, allowed: Bool[Array, "*n free"]) -> Bool[Array, "*n free"]:
        """For each region, whether all regions of its sign are `allowed`."""
        in_other_sign = self.labels[:, None] != self.labels
        return (allowed[..., None, :] | in_other_sign).all(-1)

    @jax.jit
    def nearest(self, targets: Float[Array, "free 3"]) -> Float[Array, "free 3"]:
        """Allowed colours near `targets`: the targets themselves, if they are allowed."""
        choices = _lattice(0, _NEAREST_LEVELS) if self.inks is None else self.inks
        candidates = jnp.broadcast_to(choices, (len(targets), *choices.shape))
        if self.inks is None:
            candidates = jnp.hstack([targets[:, None], self.originals[:, None], candidates])

        def towards(wanted: Array, start: Array) -> Array:
            distances = ((candidates - wanted[:, None]) ** 2).sum(-1)
            return self._cheapest(start, candidates, distances, _ROUNDS)

        direct = towards(targets, jnp.where(self.unchanging[:, None], self.originals, targets))
        # Moves from allowed colours stay allowed, so the way leads from the originals if need be.
        safe = towards(targets, towards(self.originals, self.originals))
        return jnp.where(self.whole_signs(self.allows(direct))[:, None], direct, safe)

    def descend(
        self, aims: Float[Array, "free 3"], gradient: Float[Array, "free 3"], size: Any
    ) -> tuple[Float[Array, "free 3"], Float[Array, "free 3"]]:
        """Takes the steepest allowed step that moves no channel by more than `size`.

        Where no limit binds, the step follows the gradient's sign. Inks lie too far apart to step
        between, so with them the aims move freely, and the colours are the nearest allowed inks.

        Returns:
            The new aims, and their colours. Without inks, the two are the same.
        """
        if self.inks is not None:
            aims = jnp.clip(aims - size * jnp.sign(gradient), 0, 1)
            return aims, self.nearest(aims)
        candidates = jnp.clip(aims[:, None] + size * _lattice(-1, _STEP_LEVELS), 0, 1)
        loss_changes = ((candidates - aims[:, None]) * gradient[:, None]).sum(-1)
        colors = self._cheapest(aims, candidates, loss_changes)
        return colors, colors

    def _cheapest(self, colors: Array, candidates: Array, costs: Array, rounds: int = 1) -> Array:
        """For each region in turn, the cheapest candidate among those that fall least short."""

        def move(turn: Any, colors: Array) -> Array:
            shortfall = self._shortfall(candidates, colors)
            least_short = shortfall <= shortfall.min(1, keepdims=True)
            choice = jnp.where(least_short, costs, jnp.inf).argmin(1)
            moving = self.turns == turn % self.most_turns
            return jnp.where(moving[:, None], candidates[jnp.arange(len(colors)), choice], colors)

        return jax.lax.fori_loop(0, rounds * self.most_turns, move, colors)

    def _shortfall(
        self, candidates: Float[Array, "free c 3"], colors: Float[Array, "free 3"]
    ) -> Float[Array, "free c"]:
        """How far each candidate is from being allowed, if the other regions keep `colors`."""
        partner_is_free = self.partners[..., None] >= 0
        partner_colors = jnp.where(partner_is_free, colors[self.partners], self.fixed)
        first = candidates[:, :, None]
        second = partner_colors[:, None]
        exact = contrast(first, second)
        as_saved = contrast(_in_eight_bits(first), _in_eight_bits(second))
        least = jnp.minimum(exact, as_saved).min(-1)
        is_partner = self.partners[:, None] != _NOBODY
        shortfall = jnp.where(is_partner, self.min_contrast - least, 0).clip(0).sum(-1)
        if self.max_difference is not None:
            distances = difference(candidates, self.originals[:, None])
            shortfall += (distances - self.max_difference).clip(0)
        return shortfall


def _partners(standard: Standard) -> list[list[_Partner]]:
    """What each free region must contrast with, padded to one length."""
    rows = {place: row for row, place in enumerate(standard.free)}
    partners: list[list[_Partner]] = [[] for _ in rows]
    for label, sign in enumerate(standard.signs):
        for ground in grounds(sign):
            upper = rows.get((label, ground.region), _FIXED)
            lower = rows.get((label, ground.layer), _FIXED)
            if upper != _FIXED:
                partners[upper].append(_Partner(lower, ground.color))
            if lower != _FIXED:
                upper_colors = colors_on(sign.regions[ground.region], ground.color)
                partners[lower] += [_Partner(upper, color) for color in upper_colors]
    length = max(1, *map(len, partners))
    padding = _Partner(_NOBODY, (0.0, 0.0, 0.0))
    return [row + [padding] * (length - len(row)) for row in partners]


def _refuse_if_impossible(
    constraints: Constraints, standard: Standard, limits: ColorLimits
) -> None:
    allowed = np.asarray(constraints.allows(constraints.nearest(constraints.originals)))
    if allowed.all():
        return
    label, index = standard.free[allowed.argmin()]
    sign = standard.signs[label]
    given = [f"{name}={value}" for name, value in limits.recorded().items() if value is not None]
    raise InputError(
        f"found no colour for the {sign.regions[index].name} of {sign.name!r} within "
        f"{', '.join(given)}; relax one of them"
    )


def _in_eight_bits(colors: Array) -> Array:
    return jnp.round(255 * colors) / 255


def _lattice(low: float, levels: int) -> Float[np.ndarray, "points 3"]:
    """Points that fill the cube from `low` to 1, those nearest to zero first."""
    indices = np.indices([levels] * 3).reshape(3, -1).T
    points = np.linspace(low, 1, levels, dtype=np.float32)[indices]
    return points[np.argsort(np.abs(points).sum(1), kind="stable")]
