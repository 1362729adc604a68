"""The Square attack: random search that needs no gradients (Andriushchenko et al., 2020)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from artifact_design.attacks.base import Answer, Loss, select
from artifact_design.attacks.digital.square_moves import HALVINGS, MOVES, Draws
from artifact_design.attacks.losses import margin
from artifact_design.attacks.spec import AttackSpec, Request
from artifact_design.attacks.stages import Stage
from artifact_design.threats.kinds import NORM_BALL
from artifact_design.threats.norms import Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static

PUBLISHED_QUERIES = 5000


class SquareState(NamedTuple):
    point: Image
    best: Image
    best_loss: Array
    proposals: Array


@pytree
class Square:
    """Changes a random square window of the best point so far, and keeps it if the loss rises.

    The windows shrink as the search goes on. Unlike in the reference implementation, each image
    draws its own.

    Attributes:
        threat: The ball, whose norm decides how a window is changed.
        queries: The number of proposals after the start.
        loss: What is maximised.
    """

    threat: Norm
    queries: int | Array = PUBLISHED_QUERIES
    loss: Loss = static(default=margin)
    uses_gradient = False

    def start(self, example: Example) -> SquareState:
        point = MOVES[type(self.threat)].start(example.key, example.image, self.threat)
        point = self.threat.project(point, example)
        return SquareState(
            point=point, best=point, best_loss=-jnp.float32("inf"), proposals=jnp.int32(0)
        )

    def step(self, state: SquareState, example: Example, answer: Answer) -> SquareState:
        loss = answer.loss.astype(jnp.float32)
        is_better = loss > state.best_loss
        best = select(is_better, state.point, state.best)
        best_loss = select(is_better, loss, state.best_loss)
        draws = Draws.sample(jax.random.fold_in(example.key, state.proposals), best.shape[-1])
        phase = (state.proposals > HALVINGS).sum(dtype=jnp.int32)
        proposal = MOVES[type(self.threat)].propose(draws, phase, best, example.image, self.threat)
        return SquareState(
            point=self.threat.project(proposal, example),
            best=best,
            best_loss=best_loss,
            proposals=state.proposals + 1,
        )

    def exhausted(self, state: SquareState) -> Array:
        return state.proposals > self.queries


def _build(request: Request) -> list[Stage]:
    return [request.digital_stage(Square(request.threat, request.steps))]


SPEC = AttackSpec(
    NORM_BALL,
    _build,
    needs_gradients=False,
    published_steps=PUBLISHED_QUERIES,
    steps_setting="square_queries",
)
