"""The Square attack: random search that needs no gradients (Andriushchenko et al., 2020)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from artifact_design.attacks.base import Answer, Loss, select
from artifact_design.attacks.losses import margin
from artifact_design.threats.norms import L2, Linf, Norm
from artifact_design.threats.threat import Example, Image
from patch3d.core.pytree import pytree, static

# The window covers 80% of the image at first, and half as much after each of these proposals.
_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000])


def _sides(shape: tuple[int, ...]) -> np.ndarray:
    return np.round(np.sqrt(0.8 / 2.0 ** np.arange(10) * shape[0] * shape[1])).astype(np.int32)


def _corner(draws: Float[Array, "2"], side: Array, shape: tuple[int, ...], spare: int) -> Array:
    """A window's first row and column; it never reaches the last `spare` of either."""
    return (draws * jnp.maximum(np.array(shape[:2]) - side + 1 - spare, 0)).astype(jnp.int32)


def _window(corner: Array, side: Array, shape: tuple[int, ...]) -> Bool[Array, "h w"]:
    rows, cols = ((jnp.arange(shape[k]) - corner[k]).astype(jnp.uint32) for k in (0, 1))
    return (rows < side.astype(jnp.uint32))[:, None] & (cols < side.astype(jnp.uint32))


def _signs(draws: Array) -> Array:
    return jnp.where(draws < 0.5, -1.0, 1.0)


def _channel_signs(draws: Float[Array, "8"], image: Image) -> Float[Array, " c"]:
    return _signs(draws[2 : 2 + image.shape[2]])


class _LinfMoves:
    """Stripes to start; then each channel of one window goes to a corner of the ball."""

    @staticmethod
    def start(key: PRNGKeyArray, image: Image, norm: Norm) -> Image:
        return image + norm.epsilon * _signs(jax.random.uniform(key, image.shape[1:]))

    @staticmethod
    def propose(draws: Array, phase: Array, best: Image, image: Image, norm: Norm) -> Image:
        side = jnp.asarray(_sides(image.shape).clip(1, min(image.shape[:2])))[phase]
        window = _window(_corner(draws[:2], side, image.shape, 0), side, image.shape)
        # Rows of width * 3 numbers vectorise; pixels of 3 do not.
        push = jnp.tile(2 * norm.epsilon * _channel_signs(draws, image), image.shape[1])
        change = jnp.where(window.repeat(image.shape[2], 1), push, 0).reshape(image.shape)
        if image.shape[2] > 1:
            return best + change
        # With one sign to draw, a proposal often changes nothing; the reference then draws again.
        moved = (best + change).clip(image - norm.epsilon, image + norm.epsilon).clip(0, 1)
        return jnp.where(jnp.abs(moved - best).max() < 1e-7, best - change, best + change)


def _dipole(side: int) -> np.ndarray:
    """A positive bump above a negative one, of unit length."""

    def bump(rows: int) -> np.ndarray:
        down, across = np.ogrid[:rows, :side]
        distance = np.maximum(abs(down - rows // 2), abs(across - side // 2))
        rings = 1.0 / np.arange(1, max(rows // 2, side // 2) + 2) ** 2
        values = np.cumsum(rings[::-1])[::-1][distance]
        return values / (np.linalg.norm(values) or 1)

    pattern = np.concatenate([bump(side // 2), -bump(side - side // 2)])
    return (pattern / np.linalg.norm(pattern)).astype(np.float32)


class _L2Moves:
    """A tiling of dipoles to start; then one window's share of the budget moves to another."""

    @staticmethod
    def start(key: PRNGKeyArray, image: Image, norm: Norm) -> Image:
        side = max(min(image.shape[:2]) // 5, 1)
        (down, spare_rows), (across, spare_cols) = (divmod(n, side) for n in image.shape[:2])
        draws, dipole = (
            jax.random.uniform(key, (down, 1, across, 1, 1 + image.shape[2])),
            _dipole(side),
        )
        tiles = jnp.where(
            draws[..., :1] < 0.5, dipole[:, None, :, None], dipole.T[:, None, :, None]
        )
        tiles = (tiles * _signs(draws[..., 1:])).reshape(down * side, across * side, -1)
        pads = [(spare // 2, math.ceil(spare / 2)) for spare in (spare_rows, spare_cols)]
        return image + norm.epsilon * norm.direction(jnp.pad(tiles, [*pads, (0, 0)]))

    @staticmethod
    def propose(draws: Array, phase: Array, best: Image, image: Image, norm: Norm) -> Image:
        shape = image.shape[:2]
        sides = np.minimum(np.maximum(_sides(shape), 3) | 1, min(shape))
        side = jnp.asarray(sides)[phase]
        # As in the reference, the far edges are spared: reaching them measured weaker in L2.
        corner, other = (_corner(pair, side, shape, 1) for pair in (draws[:2], draws[5:7]))
        first, second = _window(corner, side, shape), _window(other, side, shape)

        # Each dipole lies in the middle of a canvas twice the image's size; a crop places it.
        canvas = np.zeros((len(sides), 2, 2 * shape[0], 2 * shape[1]), np.float32)
        for index, n in enumerate(sides):
            canvas[index, :, shape[0] :, shape[1] :][:, :n, :n] = _dipole(n), _dipole(n).T
        start = (phase, (draws[7] < 0.5).astype(phase.dtype), *(np.array(shape) - corner))
        dipole = jax.lax.dynamic_slice(canvas, start, (1, 1, *shape))[0]

        def energy(planes: Array) -> Array:
            return (planes**2).sum((1, 2), keepdims=True)

        delta = (best - image).transpose(2, 0, 1)
        old = delta * first
        signs = _channel_signs(draws, image)[:, None, None]
        new = signs * dipole + old / (jnp.sqrt(energy(old)) + 1e-12)
        unused = jnp.maximum(norm.epsilon**2 - energy(delta).sum(), 0) / len(delta)
        new *= jnp.sqrt(unused + energy(delta * (first | second))) / (jnp.sqrt(energy(new)) + 1e-12)
        delta = jnp.where(first, new, jnp.where(second, 0, delta))
        return image + (delta * norm.epsilon / (norm.size(delta) + 1e-12)).transpose(1, 2, 0)


_MOVES: dict[type, type[_LinfMoves | _L2Moves]] = {Linf: _LinfMoves, L2: _L2Moves}


class SquareState(NamedTuple):
    point: Image
    best: Image
    best_loss: Array
    proposals: Array


@pytree
class Square:
    """Keeps a proposal if it raises the loss. Each image draws its own windows."""

    threat: Norm
    queries: int = 5000
    loss: Loss = static(default=margin)
    uses_gradient = False

    def start(self, example: Example) -> SquareState:
        point = _MOVES[type(self.threat)].start(example.key, example.image, self.threat)
        point = self.threat.project(point, example)
        return SquareState(point, point, -jnp.float32("inf"), jnp.int32(0))

    def step(self, state: SquareState, example: Example, answer: Answer) -> SquareState:
        loss = answer.loss.astype(jnp.float32)
        best, best_loss = select(loss > state.best_loss, (state.point, loss), state[1:3])
        draws = jax.random.uniform(jax.random.fold_in(example.key, state.proposals), (8,))
        phase = (state.proposals > _HALVINGS).sum(dtype=jnp.int32)
        point = _MOVES[type(self.threat)].propose(draws, phase, best, example.image, self.threat)
        return SquareState(
            self.threat.project(point, example), best, best_loss, state.proposals + 1
        )

    def exhausted(self, state: SquareState) -> Array:
        return state.proposals > self.queries
