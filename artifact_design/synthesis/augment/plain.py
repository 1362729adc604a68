"""The definition of augmenting an image, which `fused` is tested against."""

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from artifact_design.synthesis.augment import blur, geometry, light, noise, weather
from artifact_design.synthesis.augment.parameters import Parameters


def augment(
    key: PRNGKeyArray, image: Float[ArrayLike, "h w 3"], strengths: Float[ArrayLike, "15"]
) -> Float[Array, "h w 3"]:
    """Applies each augmentation at its strength, in the order in which a camera meets them.

    Args:
        key: Gives the augmentations' directions, and the noise.
        image: RGB in [0, 1].
        strengths: From 0 for none to 1 for the limit, in the order of `AUGMENTATIONS`.

    Returns:
        RGB in [0, 1], which is differentiable in `image`.
    """
    drawn = Parameters.draw(key, strengths)
    image = geometry.change_view(image, **drawn.rotation, **drawn.shift_zoom, **drawn.perspective)

    image = weather.shadow(image, **drawn.shadow)
    image = weather.fog(image, **drawn.fog)
    image = weather.rain(image, **drawn.rain)

    image = light.darken(image, **drawn.darken)
    image = light.color_cast(image, **drawn.color_cast)
    image = light.brighten(image, **drawn.brighten)

    image = blur.motion_blur(image, **drawn.motion_blur)
    image = blur.gaussian_blur(image, **drawn.gaussian_blur)
    image = blur.downsample(image, **drawn.downsample)
    image = light.lower_contrast(image, **drawn.contrast)

    speckle_key, gaussian_key = jax.random.split(drawn.noise_key)
    image = noise.speckle(speckle_key, image, **drawn.speckle)
    image = noise.gaussian_noise(gaussian_key, image, **drawn.gaussian_noise)
    return image.clip(0, 1)
