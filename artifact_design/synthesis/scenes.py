"""Generated roadside scenes: the contexts into which signs are set."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree

IMAGE_SIZE = 48
SEED = 0  # Of the built-in scenes.
HELD_OUT = 2  # The number of scenes of each shape that are kept for testing.
_SHOTS_STREAM = 1  # Parts the draws of light and focus from those of the backgrounds.
STYLES = {"paper": 7, "street": 66}  # With the number of scenes for each shape.
CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


@pytree
class Scenes:
    """For each shape of sign, `m` scenes. The last two of each are held out for testing.

    Attributes:
        backgrounds: The view. The sign covers whatever lies at its place.
        corners: The (x, y) of the corners of the sign's square canvas, clockwise
            from the top left, as fractions of the image.
        lights: What a white sign looks like there, less the glare.
        blurs: How far out of focus the sign is: a Gaussian's sigma in pixels, up to 2.5.
        glares: What a black sign looks like there.
    """

    backgrounds: Float[Array, "shapes m h w 3"]
    corners: Float[Array, "shapes m 4 2"]
    lights: Float[Array, "shapes m 3"]
    blurs: Float[Array, "shapes m"]
    glares: Float[Array, "shapes m 3"]


def built_in_scenes(style: str, shapes: int) -> Scenes:
    """The generated scenes that are part of the data set, and so the same in every run."""
    return generate_scenes(jax.random.key(SEED), shapes, style=style)


@jax.jit(static_argnums=(1, 2, 3))
def generate_scenes(
    key: PRNGKeyArray, shapes: int, size: int = IMAGE_SIZE, style: str = "paper"
) -> Scenes:
    """Generates roadside scenes of sky, trees, a wall, a verge and a pole.

    The sizes of the signs follow GTSRB's training photos.

    Args:
        key: Determines the scenes.
        shapes: The number of distinct blanks, each of which gets scenes of its own.
        size: The side of the images, in pixels. The blur grows in proportion.
        style: `paper` gives each shape 7 scenes in daylight, which are as hard as the design
            paper's. `street` gives it 66, with the light, glare and focus of real photographs.

    Returns:
        The scenes, of which the last two of each shape are held out for testing.
    """
    if style not in STYLES:
        raise InputError(f"style is {style!r}; give one of {', '.join(STYLES)}")
    keys = jax.random.split(key, (shapes, STYLES[style]))
    backgrounds, boxes, tints = jax.vmap(jax.vmap(lambda key: _scene(key, size)))(keys)
    centres = boxes[..., None, :2]
    half_sides = boxes[..., None, 2:] / 2
    if style == "paper":
        shots = _daylight_shots(tints, half_sides)
    else:
        shots = _street_shots(jax.random.fold_in(key, _SHOTS_STREAM), tints, half_sides)
    lit = backgrounds * shots.surroundings[:, :, None, None] + shots.glares[:, :, None, None]
    return Scenes(
        backgrounds=jnp.clip(lit, 0, 1),
        corners=centres + shots.corner_offsets,
        lights=shots.lights,
        blurs=shots.blurs * size / IMAGE_SIZE,
        glares=shots.glares,
    )


class _Shots(NamedTuple):
    """How each scene is photographed. `Scenes` describes `lights`, `blurs` and `glares`."""

    lights: Array
    blurs: Array
    glares: Array
    surroundings: Array  # The light on the background, where `lights` is that on the sign.
    corner_offsets: Array  # From the sign's centre, as fractions of the image.


def _daylight_shots(tints: Array, half_sides: Array) -> _Shots:
    """Every shape gets the same spread of light and blur.

    They are ordered so that the two held-out scenes get a value on each side of the middle.
    """
    levels = jnp.linspace(0.8, 1.0, 7)[jnp.array([0, 2, 3, 4, 6, 1, 5])]
    blurs = jnp.linspace(1.3, 2.1, 7)[jnp.array([3, 0, 6, 1, 5, 2, 4])]
    lights = tints * levels[:, None]
    return _Shots(
        lights=lights,
        blurs=jnp.tile(blurs, (len(tints), 1)),
        glares=0 * lights,
        surroundings=lights,
        corner_offsets=half_sides * jnp.asarray(CORNERS),
    )


def _street_shots(key: PRNGKeyArray, tints: Array, half_sides: Array) -> _Shots:
    """Exposures are uniform in their logarithm. The powers make strong flaws the rarer ones."""
    draws = jax.random.uniform(key, (8, *tints.shape[:2], 1))
    exposure, glare, haze, defocus, backlight, distance, turn, lean = draws
    lights = tints * 0.11 * 12**exposure
    width_and_height = jnp.stack([1 - 0.1 * turn, 1 + 0 * turn], -1)
    half_sides *= (1.08 - 0.33 * distance[..., None] ** 2) * width_and_height
    lean_rad = 0.2 * (2 * lean[..., None] - 1) ** 3
    leaning_corners = lean_rad * jnp.asarray(CORNERS[:, ::-1] * [-1, 1]) + CORNERS
    return _Shots(
        lights=lights,
        blurs=0.3 + 1.3 * defocus[..., 0] ** 2,
        glares=lights * 0.4 * glare**2 + 0.06 * haze,
        surroundings=lights * 0.2 * 45**backlight,
        corner_offsets=half_sides * leaning_corners,
    )


def _scene(key: PRNGKeyArray, size: int) -> tuple[Array, Array, Array]:
    """The view in white light, the sign's centre and side, and the light's colour."""
    noise_key, draw_key = jax.random.split(key)
    draws = iter(jax.random.uniform(draw_key, (24,)))
    fields = jax.random.normal(noise_key, (4, size // 2, size // 2, 1))

    def between(low: float | list[float], high: float | list[float]) -> Array:
        return jnp.array(low) + next(draws) * (jnp.array(high) - jnp.array(low))

    def noise(index: int, cells: int) -> Array:
        return jax.image.resize(fields[index, :cells, :cells], (size, size, 1), "cubic")

    def over(image: Array, color: Array, inside: Array) -> Array:
        """Paints where the signed distance `inside` is positive, with a soft edge."""
        return image + (color - image) * jnp.clip(inside * size + 0.5, 0, 1)

    y, x = (jnp.mgrid[:size, :size][..., None] + 0.5) / size
    box = jnp.stack([between(0.47, 0.53), between(0.47, 0.53), between(0.66, 0.83)])
    grain = noise(0, size // 2)

    image = between([0.45, 0.65, 0.95], [0.92, 0.92, 0.94]) + 0.1 * y + 0.04 * noise(1, 4)
    leaves = between([0.14, 0.3, 0.12], [0.42, 0.36, 0.22]) * jnp.exp(0.3 * (noise(2, 9) + grain))
    image = over(image, leaves, y - between(-0.5, 0.7) + 0.12 * noise(3, 5) + 0.03 * grain)
    wall = between([0.55, 0.32, 0.25], [0.75, 0.73, 0.68]) * (1 + 0.05 * grain)
    wall = jnp.where((jnp.sin(26 * x) > 0.3) & (jnp.sin(19 * y) > 0.2), 0.4 * wall, wall)
    image = over(image, wall, jnp.minimum(between(-0.7, 0.6) - x, y - between(-0.2, 0.5)))
    verge = between([0.3, 0.42, 0.2], [0.42, 0.42, 0.44]) * (1 + 0.08 * grain)
    image = over(image, verge, y - between(0.7, 1.2) + between(-0.2, 0.2) * x)
    pole = jnp.minimum(0.035 - jnp.abs(x - box[0]), y - 0.5)
    image = over(image, between(0.35, 0.65), pole)

    tint = between([1.0, 0.96, 0.88], [0.88, 0.94, 1.0])
    return image * between(0.7, 1.2), box, tint
