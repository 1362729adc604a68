"""From an image's strengths to the arguments of each augmentation. The limits are all here."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from artifact_design.synthesis.augment.strengths import AUGMENTATIONS

Arguments = dict[str, Any]
_DIRECTIONS = 10  # Drawn for each group of augmentations, of which none uses more than 8.


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The keyword arguments of each augmentation for one image, under the augmentation's name.

    An argument is its limit times the strength. Those that have a direction, such as the side
    from which a shadow falls, take it from numbers that are uniform in [-1, 1].
    """

    strength: dict[str, Array]
    geometry_directions: Array
    weather_directions: Array
    light_directions: Array
    blur_directions: Array
    noise_key: PRNGKeyArray

    @staticmethod
    def draw(key: PRNGKeyArray, strengths: Float[ArrayLike, "15"]) -> "Parameters":
        direction_key, noise_key = jax.random.split(key)
        geometry, weather, light, blur = jax.random.uniform(
            direction_key, (4, _DIRECTIONS), minval=-1
        )
        return Parameters(
            strength=dict(zip(AUGMENTATIONS, jnp.asarray(strengths), strict=True)),
            geometry_directions=geometry,
            weather_directions=weather,
            light_directions=light,
            blur_directions=blur,
            noise_key=noise_key,
        )

    @property
    def rotation(self) -> Arguments:
        sense = jnp.sign(self.geometry_directions[0])
        return {"angle_rad": jnp.deg2rad(10) * self.strength["rotation"] * sense}

    @property
    def shift_zoom(self) -> Arguments:
        zoom, left, up = 0.1 * self.strength["shift_zoom"] * self.geometry_directions[1:4]
        return {"zoom": zoom, "left": left, "up": up}

    @property
    def perspective(self) -> Arguments:
        # The limit is 0.08. Halving last keeps the rounding with which stored runs were made.
        doubled = 0.16 * self.strength["perspective"] * self.geometry_directions[4:8]
        tilt, pan, shear, squeeze = doubled
        return {"tilt": tilt / 2, "pan": pan / 2, "shear": shear / 2, "squeeze": squeeze / 2}

    @property
    def shadow(self) -> Arguments:
        angle, offset = self.weather_directions[:2]
        return {
            "depth": 0.5 * self.strength["shadow"],
            "angle_rad": jnp.pi * angle,
            "offset": 0.3 * offset,
        }

    @property
    def fog(self) -> Arguments:
        return {"density": 0.5 * self.strength["fog"], "slope": 0.3 * self.weather_directions[2]}

    @property
    def rain(self) -> Arguments:
        slant, lanes, lane_phase, stagger, dash_phase = self.weather_directions[3:8]
        return {
            "opacity": 0.5 * self.strength["rain"],
            "slant": 0.4 * slant,
            "lanes": 9 + 2 * lanes,
            "lane_phase": lane_phase,
            "stagger": 0.37 + 0.1 * stagger,
            "dash_phase": dash_phase,
        }

    @property
    def darken(self) -> Arguments:
        return {"gain": 1 - 0.7 * self.strength["darken"]}

    @property
    def brighten(self) -> Arguments:
        return {"delta": 0.3 * self.strength["brighten"]}

    @property
    def contrast(self) -> Arguments:
        return {"loss": 0.5 * self.strength["contrast"]}

    @property
    def color_cast(self) -> Arguments:
        return {"gains": 1 + 0.15 * self.strength["color_cast"] * self.light_directions[:3]}

    @property
    def motion_blur(self) -> Arguments:
        return {
            "reach": 3 * self.strength["motion_blur"],
            "angle_rad": jnp.pi * self.blur_directions[0],
        }

    @property
    def gaussian_blur(self) -> Arguments:
        # The least sigma blurs nothing, and keeps the kernel from dividing by zero.
        return {"sigma": 1.5 * self.strength["gaussian_blur"] + 1e-3}

    @property
    def downsample(self) -> Arguments:
        return {"factor": 1 + 2 * self.strength["downsample"]}

    @property
    def speckle(self) -> Arguments:
        return {"sigma": 0.15 * self.strength["speckle"]}

    @property
    def gaussian_noise(self) -> Arguments:
        return {"sigma": 0.08 * self.strength["gaussian_noise"]}
