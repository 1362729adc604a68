"""Physical threats: any pixels under stickers (Eykholt et al., 2018; Wu et al., 2020)."""

import math

import jax
import jax.numpy as jnp

from artifact_design.threats.threat import Example, Image, draw_noise
from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree

GREY = 0.5


@pytree
class Stickers:
    """The attacker puts `count` squares of `side` pixels anywhere, and chooses their pixels.

    Once an attack has chosen their places, each example's `mask` holds them.
    """

    count: int
    side: int

    @staticmethod
    def covering(area: float, shape: tuple[int, ...], count: int = 1) -> "Stickers":
        """`count` squares that together cover about the share `area` of an image.

        Args:
            area: From 0 to 1.
            shape: The image's height and width, in pixels.
            count: The number of squares.
        """
        side = round(math.sqrt(area * math.prod(shape) / count))
        if not 1 <= side <= min(shape):
            raise InputError(
                f"area is {area:g}, which gives {count} square(s) a side of {side} pixels on "
                f"{shape[0]} x {shape[1]} images; give an area that makes it from 1 to {min(shape)}"
            )
        return Stickers(count, side)

    def random_point(self, example: Example) -> Image:
        """Grey stickers, with which the published attacks start."""
        return self.project(jnp.full_like(example.image, GREY), example)

    def direction(self, gradient: Image) -> Image:
        return jnp.sign(gradient)

    def project(self, point: Image, example: Example) -> Image:
        return _under_mask(point, example)


@pytree
class MaskedStickers:
    """The attacker chooses the pixels under a mask that the user gives. Each example holds it."""

    def random_point(self, example: Example) -> Image:
        return self.project(example.image + draw_noise(jax.random.uniform, example), example)

    def direction(self, gradient: Image) -> Image:
        return jnp.sign(gradient)

    def project(self, point: Image, example: Example) -> Image:
        return _under_mask(point, example)


def _under_mask(point: Image, example: Example) -> Image:
    return jnp.where(example.mask[..., None], point.clip(0, 1), example.image)
