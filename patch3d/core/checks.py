"""Checks on users' arrays, made on the host before anything compiles."""

from typing import Any

import jax
import numpy as np

from patch3d.core.errors import InputError


def check_images(
    images: Any, name: str = "images", batched: bool = True, alpha: bool = False
) -> Any:
    """Returns `images` as an array of bytes or of floats in [0, 1], or says what is wrong."""
    if not isinstance(images, jax.Array):
        images = np.asarray(images)
    channels = (3, 4) if alpha else (1, 3)
    if (
        images.ndim != (4 if batched else 3)
        or images.shape[-1] not in channels
        or 0 in images.shape
    ):
        expected = "(n, height, width, 3)" if batched else "(height, width, 3)"
        raise InputError(f"{name}: got shape {images.shape}; give channels-last RGB, {expected}")
    if images.dtype == np.uint8:
        return images
    if not jax.dtypes.issubdtype(images.dtype, np.floating):
        raise InputError(f"{name}: got {images.dtype}; give floats in [0, 1], or uint8")
    if not isinstance(images, jax.core.Tracer):
        low, high = float(np.asarray(images).min()), float(np.asarray(images).max())
        if not (low >= -1e-5 and high <= 1 + 1e-5):
            raise InputError(
                f"{name}: got values from {low:.4g} to {high:.4g}; give pixels in [0, 1], "
                "and leave normalisation to the classifier"
            )
    return images


def as_float(images: Any) -> Any:
    """Checked images as floats in [0, 1]. Large sets stay bytes until a batch needs them."""
    if images.dtype == np.uint8:
        return images / np.float32(255)
    return images if images.dtype.itemsize >= 4 else images.astype(np.float32)


def check_patch(patch: Any) -> Any:
    """Returns an RGB or RGBA patch as floats in [0, 1], or says what is wrong."""
    return as_float(check_images(patch, "patch", batched=False, alpha=True))


def check_labels(labels: Any, count: int, num_classes: int) -> np.ndarray:
    """Returns `labels` as int32. JAX itself would clamp labels that are out of range."""
    labels = np.asarray(labels)
    if labels.shape != (count,) or labels.dtype.kind not in "iu":
        raise InputError(
            f"labels: got {labels.dtype} of shape {labels.shape}; "
            f"give one integer class index for each of the {count} images"
        )
    if labels.min() < 0 or labels.max() >= num_classes:
        raise InputError(
            f"labels: got {labels.min()} to {labels.max()}; "
            f"the classifier's classes are 0 to {num_classes - 1}"
        )
    return labels.astype(np.int32)
