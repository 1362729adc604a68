"""RP2: ascent on the pixels under stickers (Eykholt et al., 2018; Wu et al., 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.digital.pgd import PGD, PGDState
from artifact_design.attacks.physical.placement import PLACEMENT_COST, Placement
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import MASKED_STICKERS, STICKERS
from artifact_design.threats.threat import Example, Image
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.optimization.penalties import non_printability

_STEP_SIZE = 0.1
_ASCENT_COST = 300  # Roughly, in forward passes.
_BLACK_AND_WHITE = ((0, 0, 0), (1, 1, 1))
_INK_SETTINGS = ("sticker_colors", "printability")


class RP2State(NamedTuple):
    point: Image
    ascent: PGDState


@pytree
class RP2:
    """Ascent on given stickers, with RP2's limits on what can be made.

    With a palette, the classifier only ever sees its inks. The ascent moves a hidden colour
    for each pixel towards the ink that raises the loss most, and the nearest ink is shown.

    Attributes:
        ascent: PGD under the `Stickers` threat.
        palette: The printable colours, one in each row; or None, for any colour.
        printability: The weight of the non-printability score, which holds each hidden colour
            at the nearest ink. It is relative to the loss's steepest slope in the image.
    """

    ascent: PGD
    palette: Any = None
    printability: float | Array = 0.0
    uses_gradient = True

    @property
    def threat(self) -> Any:
        return self.ascent.threat

    @property
    def loss(self) -> Loss:
        return self.ascent.loss

    def start(self, example: Example) -> RP2State:
        return self._shown(self.ascent.start(example), example)

    def step(self, state: RP2State, example: Example, answer: Answer) -> RP2State:
        if self.palette is None:
            return self._shown(self.ascent.step(state.ascent, example, answer), example)
        hidden = state.ascent.point
        step_size = self.ascent.step_size
        slopes = answer.gradient / jnp.maximum(jnp.abs(answer.gradient).max(), 1e-37)
        score_slopes = jax.grad(lambda point: non_printability(point, self.palette).sum())(hidden)
        slopes -= self.printability * score_slopes
        gains = (slopes[..., None, :] * self.palette).sum(-1)
        move = (self.palette[gains.argmax(-1)] - hidden).clip(-step_size, step_size)
        is_flat = gains.max(-1) == gains.min(-1)
        moved = self.threat.project(hidden + jnp.where(is_flat[..., None], 0, move), example)
        return self._shown(PGDState(moved, state.ascent.queries + 1), example)

    def exhausted(self, state: RP2State) -> Array:
        return self.ascent.exhausted(state.ascent)

    def _shown(self, ascent: PGDState, example: Example) -> RP2State:
        point = ascent.point
        if self.palette is not None:
            distances = ((point[..., None, :] - self.palette) ** 2).sum(-1)
            point = self.palette[distances.argmin(-1)]
        return RP2State(self.threat.project(point, example), ascent)


def _attack(request: Request) -> RP2:
    is_black_and_white = request.settings["sticker_colors"] == "black_and_white"
    palette = _BLACK_AND_WHITE if is_black_and_white else request.palette
    inks = None if palette is None else _inks(palette, channels=request.images.shape[-1])
    ascent = PGD(request.threat, request.steps, _STEP_SIZE)
    return RP2(ascent, inks, request.settings["printability"])


def _inks(palette: Any, channels: int) -> Any:
    """The palette, checked, as it shows in images of so many channels."""
    colors = np.asarray(palette, np.float32)
    is_rgb_rows = colors.ndim == 2 and colors.shape[1] == 3 and colors.size > 0
    if not is_rgb_rows or not ((colors >= 0) & (colors <= 1)).all():
        raise InputError(f"got a palette of shape {colors.shape}; give rows of RGB in [0, 1]")
    return jnp.asarray(colors) if channels == 3 else luma(colors)


def _on_placed_squares(request: Request) -> list[Stage]:
    placement = Placement.for_images(request.threat, request.image_size)
    cost = PLACEMENT_COST * request.threat.count
    return [request.sticker_stage(_attack(request), placement, cost)]


def _under_mask(request: Request) -> list[Stage]:
    mask = np.asarray(request.mask)
    if mask.shape != request.image_size or not np.isin(mask, (0, 1)).all() or not mask.any():
        raise InputError(
            f"got a mask of shape {mask.shape}; give booleans of shape {request.image_size}, "
            "true under the stickers"
        )
    return [request.sticker_stage(_attack(request), mask.astype(bool), _ASCENT_COST)]


PLACED = AttackSpec(STICKERS, _on_placed_squares, settings=_INK_SETTINGS)
UNDER_MASK = AttackSpec(MASKED_STICKERS, _under_mask, settings=_INK_SETTINGS)
