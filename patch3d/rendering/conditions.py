"""Lighting, colour shift, blur and sensor noise: what lies between a patch and its picture."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.color import luma
from patch3d.core.settings import Range, Settings, setting


class Shot(NamedTuple):
    """One draw of the conditions."""

    gain: Float[Array, "*n 3"]
    patch_light: Float[Array, "*n"]
    blur: Float[Array, "*n"]
    noise: Float[Array, "*n"]
    key: PRNGKeyArray


@dataclasses.dataclass(frozen=True)
class Conditions(Settings):
    """Drawn uniformly once for each photo, and shared by its poses. The defaults change nothing."""

    light: Range = setting(
        (1, 1), "The range of the whole picture's brightness, as a factor.", 0, 10, evaluation=True
    )
    patch_light: Range = setting(
        (1, 1), "The range of a further factor on the patch alone.", 0, 10, evaluation=True
    )
    color_shift: float = setting(
        0.0, "Each channel's gain differs from 1 by up to this.", 0, 1, evaluation=True
    )
    blur_px: Range = setting(
        (0, 0), "The range of the Gaussian blur's sigma, in pixels.", 0, 20, evaluation=True
    )
    noise: Range = setting(
        (0, 0), "The range of the sensor noise's sigma, on the [0, 1] scale.", 0, 1, evaluation=True
    )

    @property
    def blur_radius(self) -> int:
        """How many pixels the blur reaches."""
        return math.ceil(3 * self.blur_px[1])

    def sample(self, key: PRNGKeyArray) -> Shot:
        draw_key, noise_key = jax.random.split(key)
        u = jax.random.uniform(draw_key, (7,))
        ranges = (self.light, self.patch_light, self.blur_px, self.noise)
        light, *rest = (low + (high - low) * u[i] for i, (low, high) in enumerate(ranges))
        patch_light, blur, noise = rest
        gain = light * (1 + self.color_shift * (2 * u[4:] - 1))
        return Shot(gain, patch_light, blur, noise, noise_key)

    def expose(self, shot: Shot, image: Float[Array, "h w c"]) -> Float[Array, "h w c"]:
        """The picture of a whole scene, before the sensor clips it."""
        seen = self.optics(shot, image, jnp.zeros(2, int), image.shape[:2])
        if self.noise[1] > 0:
            seen += shot.noise * jax.random.normal(shot.key, image.shape)
        return seen

    def optics(
        self,
        shot: Shot,
        window: Float[Array, "wh ww c"],
        offset: Int[Array, "2"],
        shape: tuple[int, ...],
    ) -> Float[Array, "wh ww c"]:
        """Gain and blur, on a window of an image of `shape` that is zero elsewhere.

        Both are linear, so a patch's effect can be added to a picture exposed without it.
        """
        lit = window * (shot.gain if window.shape[-1] == 3 else luma(shot.gain))
        if not self.blur_radius:
            return lit

        def blur(axis: int) -> Array:
            lines = offset[axis] + jnp.arange(window.shape[axis])
            apart = lines[:, None] - np.arange(shape[axis])
            weights = jnp.exp(-0.5 * (apart / (shot.blur + 1e-6)) ** 2)
            weights *= jnp.abs(apart) <= self.blur_radius
            return (weights / weights.sum(1, keepdims=True))[:, lines]

        rows, cols = blur(0), blur(1)
        return jnp.einsum("ih,hwc,jw->ijc", rows, lit, cols, precision="highest")
