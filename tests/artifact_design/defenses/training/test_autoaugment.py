import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from artifact_design.defenses.training.autoaugment import OPERATIONS, operate

M, FILL = 2 / 3, {"resample": Image.Resampling.BILINEAR, "fillcolor": (128,) * 3}


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix, **FILL)


PILLOW = {
    "shear_y": affine(1, 0, 0, 0.3 * M, 1, 0),
    "shift_x": affine(1, 0, 0.453 * M * 48, 0, 1, 0),
    "shift_y": affine(1, 0, 0, 0, 1, 0.453 * M * 48),
    "rotate": lambda image: image.rotate(30 * M, **FILL),
    **{
        name: lambda image, name=name: getattr(ImageEnhance, name.title())(image).enhance(1.6)
        for name in ("color", "contrast", "sharpness", "brightness")
    },
    "posterize": lambda image: ImageOps.posterize(image, 5),
    "solarize": lambda image: ImageOps.solarize(image, 256 * (1 - M)),
    "invert": ImageOps.invert,
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
}
jitted = jax.jit(operate)


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_pillows(photos, name):
    pixels = np.uint8(30 + 200 * photos(48, 48)[0])
    expected = np.asarray(PILLOW[name](Image.fromarray(pixels)))
    error = np.abs(
        255 * np.asarray(jitted(pixels / np.float32(255), OPERATIONS.index(name), M)) - expected
    )
    # Pillow does not anti-alias a warp's edge.
    assert error.mean() < 1.5 if OPERATIONS.index(name) < 4 else error.max() < 1.5
