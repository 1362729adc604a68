"""Setting signs into scenes. A *view* is a scene or its mirror image, with a sign in it."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from artifact_design.synthesis.scenes import Scenes
from patch3d.core.batching import map_batches
from patch3d.core.blur import gaussian_matrix
from patch3d.core.warp import adjugate, from_unit_square, project

_DEFOCUS_RADIUS = 5  # In pixels: two sigmas of the strongest blur that a scene may have.
_VIEWS_AT_ONCE = 16
_MIRRORED_CORNERS = np.array([1, 0, 3, 2])  # The order that is clockwise again in a mirror.


class Views(NamedTuple):
    """Signs in their views. `Synthesizer` describes the fields."""

    grounds: Array
    shares: Array
    lights: Array


@jax.jit
def place_signs(
    drawings: Float[ArrayLike, "k r r channels"], shapes: Int[ArrayLike, " k"], scenes: Scenes
) -> Views:
    """Draws each sign into each scene of its shape and into that scene's mirror image.

    Only the scenes are mirrored, never the signs. View 2i is scene i, and view 2i + 1 its
    mirror image.

    Args:
        drawings: Each sign as `Sign.painted` gives it: RGBA, and then the visible share of
            each region whose colour may change.
        shapes: For each sign, the index of its blank's scenes.
        scenes: The scenes of all shapes.
    """

    def views_of_sign(sign: tuple[Array, Array]) -> Views:
        drawing, shape = sign
        scenes_of_shape = jax.tree.map(lambda leaf: leaf[shape], scenes)
        both_ways = jax.tree.map(_interleaved, scenes_of_shape, _mirrored(scenes_of_shape))
        return map_batches(jax.vmap(partial(_draw_sign, drawing)), both_ways, _VIEWS_AT_ONCE)

    return jax.lax.map(views_of_sign, (drawings, shapes))


def _mirrored(scenes: Scenes) -> Scenes:
    """The scenes of one shape, with left and right swapped."""
    corners = scenes.corners.at[..., 0].set(1 - scenes.corners[..., 0])[:, _MIRRORED_CORNERS]
    return dataclasses.replace(scenes, backgrounds=scenes.backgrounds[:, :, ::-1], corners=corners)


def _interleaved(even: Array, odd: Array) -> Array:
    return jnp.stack([even, odd], 1).reshape(-1, *even.shape[1:])


def _draw_sign(drawing: Float[Array, "r r channels"], scene: Scenes) -> Views:
    """One sign in one scene, in that scene's light and focus."""
    height, width, _ = scene.backgrounds.shape
    side = len(drawing)
    image_from_canvas = from_unit_square(scene.corners * np.array([width, height]))
    drawing_from_image = adjugate(image_from_canvas) * np.array([[side], [side], [1]])
    # A homography's scale is free. The division keeps its entries of a moderate size.
    layers, _ = project(drawing, drawing_from_image / (height * width), (height, width))

    alpha = layers[..., 3:4]
    lit_sign = layers[..., :3] * scene.lights + alpha * scene.glares
    ground = scene.backgrounds * (1 - alpha) + lit_sign
    blurred = _defocus(jnp.dstack([ground, layers[..., 4:]]), scene.blurs)
    return Views(
        grounds=blurred[..., :3],
        shares=jnp.moveaxis(blurred[..., 3:], -1, 0),
        lights=scene.lights,
    )


def _defocus(image: Float[Array, "h w c"], sigma: Float[Array, ""]) -> Float[Array, "h w c"]:
    height, width, _ = image.shape
    down = gaussian_matrix(height, sigma, _DEFOCUS_RADIUS)
    across = gaussian_matrix(width, sigma, _DEFOCUS_RADIUS)
    return jnp.einsum("ih,hwc,jw->ijc", down, image, across)
