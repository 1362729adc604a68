"""Physical threats: any pixels under a mask (Eykholt et al., 2018; Wu et al., 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Example, Image, Loss, drawn
from artifact_design.attacks.pgd import PGD, PGDState
from patch3d.core.pytree import pytree, static
from patch3d.printing import non_printability

GREY = 0.5


@pytree
class Stickers:
    """The pixels under each example's mask are free, and all others stay as they are."""

    start_grey: bool = static(default=True)

    def random_point(self, example: Example) -> Image:
        if self.start_grey:
            return self.project(jnp.full_like(example.image, GREY), example)
        return self.project(example.image + drawn(jax.random.uniform, example), example)

    def direction(self, gradient: Image) -> Image:
        return jnp.sign(gradient)

    def project(self, point: Image, example: Example) -> Image:
        return jnp.where(example.mask[..., None], point.clip(0, 1), example.image)


class RP2State(NamedTuple):
    point: Image
    ascent: PGDState


@pytree
class RP2:
    """Ascent on given stickers, with RP2's limits on what can be made.

    Attributes:
        ascent: PGD under the `Stickers` threat.
        palette: Printable colours, whose non-printability score is subtracted
            from the loss with weight `printability`; or None.
        black_and_white: Each sticker pixel is black or white. The ascent then
            moves a grey level, and the classifier sees it rounded.
    """

    ascent: PGD
    palette: Any = None
    printability: float = 1.0
    black_and_white: bool = static(default=False)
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
        gradient = answer.gradient
        if self.palette is not None:
            score = jax.grad(lambda point: non_printability(point, self.palette).sum())
            gradient -= self.printability * score(state.ascent.point)
        if self.black_and_white:
            gradient = gradient.sum(-1, keepdims=True)
        moved = self.ascent.step(state.ascent, example, answer._replace(gradient=gradient))
        return self._shown(moved, example)

    def exhausted(self, state: RP2State) -> Array:
        return self.ascent.exhausted(state.ascent)

    def _shown(self, ascent: PGDState, example: Example) -> RP2State:
        point = (
            jnp.round(ascent.point.mean(-1, keepdims=True))
            if self.black_and_white
            else ascent.point
        )
        return RP2State(self.threat.project(point, example), ascent)
