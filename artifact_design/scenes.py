"""Generated roadside scenes: the contexts into which signs are set."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from patch3d.core.pytree import pytree

SCENES_PER_SHAPE = 7
IMAGE_SIZE = 48


@pytree
class Scenes:
    """For each shape of sign, `m` scenes. The last two of each are held out for testing.

    Attributes:
        backgrounds: The view without its sign.
        boxes: The sign's centre (x, y) and its side, as fractions of the image.
        lights: What a white sign looks like there.
        blurs: How far out of focus the view is: a Gaussian's sigma in pixels, up to 2.5.
    """

    backgrounds: Float[Array, "shapes m h w 3"]
    boxes: Float[Array, "shapes m 3"]
    lights: Float[Array, "shapes m 3"]
    blurs: Float[Array, "shapes m"]


@jax.jit(static_argnums=(1, 2))
def generate_scenes(key: PRNGKeyArray, shapes: int, size: int = IMAGE_SIZE) -> Scenes:
    """Sky, trees, a wall, a verge and a pole, in daylight.

    Sign sizes follow GTSRB's training photos. Every shape gets the same spread of
    light and blur, and its held-out scenes a value on each side of the middle.
    """
    levels = jnp.linspace(0.8, 1.0, SCENES_PER_SHAPE)[jnp.array([0, 2, 3, 4, 6, 1, 5])]
    blurs = jnp.linspace(1.3, 2.1, SCENES_PER_SHAPE)[jnp.array([3, 0, 6, 1, 5, 2, 4])]
    keys = jax.random.split(key, (shapes, SCENES_PER_SHAPE))
    scenes = jax.vmap(jax.vmap(lambda key, level: _scene(key, level, size)), (0, None))
    backgrounds, boxes, lights = scenes(keys, levels)
    return Scenes(backgrounds, boxes, lights, jnp.tile(blurs * size / IMAGE_SIZE, (shapes, 1)))


def _scene(key: PRNGKeyArray, level: Array, size: int) -> tuple[Array, Array, Array]:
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
    image = over(image, between(0.35, 0.65), jnp.minimum(0.035 - jnp.abs(x - box[0]), y - 0.5))

    light = level * between([1.0, 0.96, 0.88], [0.88, 0.94, 1.0])
    return jnp.clip(image * light * between(0.7, 1.2), 0, 1), box, light
