"""How the Square attack starts, and what it proposes, in each norm."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from artifact_design.threats.norms import L2, Linf, Norm
from artifact_design.threats.threat import Image

HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000])
"""The window's area halves after each of these proposals. A phase lies between two of them."""

_FIRST_SHARE = 0.8  # Of the image's area, in the first window.
_TILES = 5  # Along the image's shorter side, at the start in L2.
_TINY = 1e-12


class Draws(NamedTuple):
    """One proposal's random numbers, each uniform in [0, 1). Linf uses the first two fields."""

    corner: Array
    channel_signs: Array
    second_corner: Array
    transposed: Array

    @staticmethod
    def sample(key: PRNGKeyArray, channels: int) -> "Draws":
        """Draws them all at once, with room for three channels."""
        uniform = jax.random.uniform(key, (8,))
        return Draws(
            corner=uniform[:2],
            channel_signs=uniform[2 : 2 + channels],
            second_corner=uniform[5:7],
            transposed=uniform[7],
        )


def _sides(shape: tuple[int, ...]) -> np.ndarray:
    """The window's side in each phase, in pixels."""
    shares = _FIRST_SHARE / 2.0 ** np.arange(len(HALVINGS) + 1)
    return np.round(np.sqrt(shares * shape[0] * shape[1])).astype(np.int32)


def _corner(draws: Float[Array, "2"], side: Array, shape: tuple[int, ...], spare: int) -> Array:
    """A window's first row and column. The window never reaches the last `spare` of either."""
    return (draws * jnp.maximum(np.array(shape[:2]) - side + 1 - spare, 0)).astype(jnp.int32)


def _window(corner: Array, side: Array, shape: tuple[int, ...]) -> Bool[Array, "h w"]:
    # As unsigned numbers, the offsets before the corner are huge, so one comparison is enough.
    rows, cols = ((jnp.arange(shape[axis]) - corner[axis]).astype(jnp.uint32) for axis in (0, 1))
    return (rows < side.astype(jnp.uint32))[:, None] & (cols < side.astype(jnp.uint32))


def _signs(draws: Array) -> Array:
    return jnp.where(draws < 0.5, -1.0, 1.0)


class LinfMoves:
    """Starts with stripes. Then each channel of one window goes to a corner of the ball."""

    @staticmethod
    def start(key: PRNGKeyArray, image: Image, norm: Norm) -> Image:
        return image + norm.epsilon * _signs(jax.random.uniform(key, image.shape[1:]))

    @staticmethod
    def propose(draws: Draws, phase: Array, best: Image, image: Image, norm: Norm) -> Image:
        height, width, channels = image.shape
        side = jnp.asarray(_sides(image.shape).clip(1, min(height, width)))[phase]
        window = _window(_corner(draws.corner, side, image.shape, spare=0), side, image.shape)
        # Rows of width * 3 numbers vectorise; pixels of 3 do not.
        push = jnp.tile(2 * norm.epsilon * _signs(draws.channel_signs), width)
        change = jnp.where(window.repeat(channels, 1), push, 0).reshape(image.shape)
        if channels > 1:
            return best + change
        # With one sign to draw, a proposal often changes nothing; the reference then draws again.
        moved = (best + change).clip(image - norm.epsilon, image + norm.epsilon).clip(0, 1)
        return jnp.where(jnp.abs(moved - best).max() < 1e-7, best - change, best + change)


def _dipole(side: int) -> np.ndarray:
    """A square pattern of unit length: a positive bump above a negative one."""

    def bump(rows: int) -> np.ndarray:
        down, across = np.ogrid[:rows, :side]
        distance = np.maximum(abs(down - rows // 2), abs(across - side // 2))
        rings = 1.0 / np.arange(1, max(rows // 2, side // 2) + 2) ** 2
        values = np.cumsum(rings[::-1])[::-1][distance]
        return values / (np.linalg.norm(values) or 1)

    pattern = np.concatenate([bump(side // 2), -bump(side - side // 2)])
    return (pattern / np.linalg.norm(pattern)).astype(np.float32)


def _dipole_canvases(sides: np.ndarray, height: int, width: int) -> np.ndarray:
    """For each side, its dipole and the transpose, on canvases of twice the image's size.

    Each begins at the middle of its canvas, so that a crop can place it anywhere in the image.
    """
    canvases = np.zeros((len(sides), 2, 2 * height, 2 * width), np.float32)
    for canvas, side in zip(canvases, sides.tolist(), strict=True):
        dipole = _dipole(side)
        canvas[:, height : height + side, width : width + side] = [dipole, dipole.T]
    return canvases


def _energy(planes: Float[Array, "c h w"]) -> Float[Array, "c 1 1"]:
    return (planes**2).sum((1, 2), keepdims=True)


class L2Moves:
    """Starts with a tiling of dipoles. Then one window's share of the budget moves to another."""

    @staticmethod
    def start(key: PRNGKeyArray, image: Image, norm: Norm) -> Image:
        height, width, channels = image.shape
        side = max(min(height, width) // _TILES, 1)
        down, spare_rows = divmod(height, side)
        across, spare_cols = divmod(width, side)
        draws = jax.random.uniform(key, (down, 1, across, 1, 1 + channels))
        is_upright = draws[..., :1] < 0.5
        dipole = _dipole(side)
        tiles = jnp.where(is_upright, dipole[:, None, :, None], dipole.T[:, None, :, None])
        tiles = (tiles * _signs(draws[..., 1:])).reshape(down * side, across * side, -1)
        pads = [(spare // 2, math.ceil(spare / 2)) for spare in (spare_rows, spare_cols)]
        return image + norm.epsilon * norm.direction(jnp.pad(tiles, [*pads, (0, 0)]))

    @staticmethod
    def propose(draws: Draws, phase: Array, best: Image, image: Image, norm: Norm) -> Image:
        height, width, channels = image.shape
        shape = (height, width)
        odd_sides = np.maximum(_sides(shape), 3) | 1
        sides = np.minimum(odd_sides, min(shape))
        side = jnp.asarray(sides)[phase]
        # As in the reference, the far edges are spared: reaching them measured weaker in L2.
        corner = _corner(draws.corner, side, shape, spare=1)
        gaining = _window(corner, side, shape)
        losing = _window(_corner(draws.second_corner, side, shape, spare=1), side, shape)

        crop_top, crop_left = np.array(shape) - corner
        orientation = (draws.transposed < 0.5).astype(phase.dtype)
        dipole = jax.lax.dynamic_slice(
            _dipole_canvases(sides, height, width),
            (phase, orientation, crop_top, crop_left),
            (1, 1, height, width),
        )[0]

        delta = (best - image).transpose(2, 0, 1)
        old = delta * gaining
        signs = _signs(draws.channel_signs)[:, None, None]
        new = signs * dipole + old / (jnp.sqrt(_energy(old)) + _TINY)
        unused = jnp.maximum(norm.epsilon**2 - _energy(delta).sum(), 0) / channels
        available = unused + _energy(delta * (gaining | losing))
        new *= jnp.sqrt(available) / (jnp.sqrt(_energy(new)) + _TINY)
        delta = jnp.where(gaining, new, jnp.where(losing, 0, delta))
        return image + (delta * norm.epsilon / (norm.size(delta) + _TINY)).transpose(1, 2, 0)


MOVES: dict[type, type[LinfMoves | L2Moves]] = {Linf: LinfMoves, L2: L2Moves}
