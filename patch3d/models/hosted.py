"""A model that another runtime computes, called from JAX's compiled programs."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.classifier import Classifier
from patch3d.core.errors import InputError
from patch3d.models.description import Description, Inputs, default_names


def hosted_classifier(
    name: str,
    inputs: Inputs,
    digest: str,
    logits: Callable[[np.ndarray], np.ndarray],
    pullback: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Classifier:
    """Tries the model first, as an error inside a compiled program would say little.

    Args:
        name: The model's, for errors.
        inputs: Class names may be missing.
        digest: Stands for the weights in a run's record.
        logits: Of normalised channels-last images.
        pullback: Given those images and a gradient at their logits, the gradient at the images.
    """
    size = inputs.preprocessing.size
    try:
        probed = logits(np.random.default_rng(0).random((2, *size, 3), np.float32))
    except Exception as error:  # Other runtimes, and users' modules, may raise anything.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{name} fails on images of {size} ({cause}); check input_size") from error
    if probed.ndim != 2 or probed.shape[1] < 2:
        raise InputError(f"{name} returns shape {probed.shape} for 2 images; it must return logits")
    found = dataclasses.replace(inputs, class_names=default_names(probed.shape[1]))
    inputs = found.described(Description(), inputs.class_names or None)

    def on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *args: Array) -> Array:
        def call(*arrays: Array) -> np.ndarray:
            return np.asarray(function(*(np.array(a, np.float32) for a in arrays)), np.float32)

        result = jax.ShapeDtypeStruct(shape, np.float32)
        return jax.pure_callback(call, result, *args, vmap_method="sequential")

    @jax.custom_vjp
    def apply(x: Array) -> Array:
        return on_host(logits, (len(x), probed.shape[1]), x)

    def backward(x: Array, slopes: Array) -> tuple[Array]:
        if pullback is None:
            raise InputError(f"{name} has no gradients")
        return (on_host(pullback, x.shape, x, slopes).astype(x.dtype),)

    apply.defvjp(lambda x: (apply(x), x), backward)
    # The ranking covers weights that the digest does not, such as an ONNX model's side files.
    record = np.frombuffer(digest.encode(), np.uint8), np.int32(probed.argsort()[:, -10:])
    forward = Partial(lambda record, images: apply(inputs.normalize(images)), record)
    return Classifier(
        forward, inputs.class_names, inputs.preprocessing, differentiable=pullback is not None
    )
