"""Lighting, colour shift, blur and sensor noise: what lies between a patch and its picture."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from patch3d.core.blur import renormalized_gaussian_matrix
from patch3d.core.color import luma
from patch3d.core.setting_values import Range
from patch3d.core.settings import Settings, option

_BLUR_REACH = 3  # In standard deviations.
_LEAST_SIGMA = 1e-6  # Added to the blur's, so that no blur at all divides by no zero.


class Shot(NamedTuple):
    """One draw of the conditions, or a batch of draws.

    Attributes:
        gain: The factor on each colour channel of the whole picture.
        patch_light: A further factor on the patch alone.
        blur: The Gaussian blur's sigma, in pixels.
        noise: The sensor noise's sigma, on the [0, 1] scale.
        key: Draws that noise.
    """

    gain: Float[Array, "*n 3"]
    patch_light: Float[Array, "*n"]
    blur: Float[Array, "*n"]
    noise: Float[Array, "*n"]
    key: Array


@dataclasses.dataclass(frozen=True)
class Conditions(Settings):
    """Ranges of light, blur and noise. The defaults change nothing.

    Each is drawn uniformly, once for each photo, and all the poses on that photo share the draw.
    """

    light: Range = option((1, 1), "The range of the factor on the picture's brightness.", 0, 10)
    patch_light: Range = option(
        (1, 1), "The range of a further factor on the brightness of the patch alone.", 0, 10
    )
    color_shift: float = option(
        0.0, "Each colour channel's gain differs from 1 by up to this much.", 0, 1
    )
    blur_px: Range = option((0, 0), "The range of the Gaussian blur's sigma, in pixels.", 0, 20)
    noise: Range = option(
        (0, 0), "The range of the sensor noise's sigma, on the [0, 1] scale.", 0, 1
    )

    @property
    def blur_radius(self) -> int:
        """How many pixels the strongest blur reaches."""
        return math.ceil(_BLUR_REACH * max(self.blur_px))

    def sample(self, key: PRNGKeyArray) -> Shot:
        """Draws the conditions of one photo."""
        draw_key, noise_key = jax.random.split(key)
        fractions = jax.random.uniform(draw_key, (7,))  # For four ranges, and three channels.
        ranges = (self.light, self.patch_light, self.blur_px, self.noise)
        light, patch_light, blur, noise = (
            low + (high - low) * fractions[index] for index, (low, high) in enumerate(ranges)
        )
        tint = 1 + self.color_shift * (2 * fractions[len(ranges) :] - 1)
        return Shot(light * tint, patch_light, blur, noise, noise_key)

    def expose(self, shot: Shot, image: Float[Array, "h w c"]) -> Float[Array, "h w c"]:
        """The picture of a whole scene, before the sensor clips it to [0, 1]."""
        seen = self.optics(shot, image, jnp.zeros(2, int), image.shape[:2])
        if max(self.noise) > 0:
            seen += shot.noise * jax.random.normal(shot.key, image.shape)
        return seen

    def optics(
        self,
        shot: Shot,
        window: Float[Array, "wh ww c"],
        offset: Int[Array, "2"],
        shape: tuple[int, ...],
    ) -> Float[Array, "wh ww c"]:
        """Applies gain and blur to a window at `offset` in an image of `shape`, zero elsewhere.

        Both are linear, so a patch's effect can be added to a picture exposed without it.
        """
        lit = window * (shot.gain if window.shape[-1] == 3 else luma(shot.gain))
        if not self.blur_radius:
            return lit

        def blur_along(axis: int) -> Array:
            lines = offset[axis] + jnp.arange(window.shape[axis])
            sigma = shot.blur + _LEAST_SIGMA
            matrix = renormalized_gaussian_matrix(lines, shape[axis], sigma, self.blur_radius)
            return jnp.asarray(matrix)[:, lines]

        return jnp.einsum("ih,hwc,jw->ijc", blur_along(0), lit, blur_along(1), precision="highest")
