"""Physical threats: any pixels under a mask (Eykholt et al., 2018; Wu et al., 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss
from artifact_design.attacks.digital.pgd import PGD, PGDState
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree
from patch3d.optimization.penalties import non_printability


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
    printability: float = 0.0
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
        hidden, step_size = state.ascent.point, self.ascent.step_size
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
