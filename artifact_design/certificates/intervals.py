"""Proofs of robustness: our own interval bounds, and problems for stronger verifiers."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from artifact_design.threats.budgets import (
    digital_threat,
)
from patch3d.core.batching import default_batch_size, even_batch_size, index_blocks, prefetched
from patch3d.core.checks import as_float, check_labels
from patch3d.core.errors import InputError
from patch3d.data.files import write_text
from patch3d.data.photos import check_photos
from patch3d.models.networks.bounds import worst_logits
from patch3d.models.networks.network import FoldedModel, built_in
from patch3d.models.networks.onnx_export import export_onnx
from patch3d.victims.classifier import Classifier

MAX_PROPERTY_PIXELS = 2**23  # In all; they take about 300 bytes each.
_TIMEOUT_SECONDS = 300


def certify(
    classifier: Classifier,
    images: Float[ArrayLike, "n h w c"],
    labels: Int[ArrayLike, " n"],
    epsilon: float = 8 / 255,
) -> Bool[np.ndarray, " n"]:
    """For each image, whether interval bounds prove it correct under every change within `epsilon`.

    The proof covers the Linf ball, and so the L2 ball too. Few images are certified
    unless the model was trained with the defence `ibp`.

    It holds in exact arithmetic, and in float32 with the products summed in any order.
    `patch3d.models.networks.bounds` has the derivation, and says what is not covered.
    """
    model, photos = built_in(classifier, "certifying"), check_photos(images)
    truth = check_labels(labels, len(photos), classifier.num_classes)
    digital_threat("linf", epsilon)
    _check_channels(classifier, photos)
    if jax.default_backend() == "tpu":  # It only imitates float32 products, so the host computes.
        model = jax.device_put(jax.device_get(model), jax.local_devices(backend="cpu")[0])
        photos = jax.device_get(photos)
    size = even_batch_size(len(photos), default_batch_size(photos.shape[1:3]))
    found = prefetched(
        lambda rows: _proven(model, photos[rows], truth[rows], epsilon),
        index_blocks(len(photos), size),
    )
    return np.concatenate([proven for _, proven in found])[: len(photos)]


@jax.jit
def _proven(model: FoldedModel, images: Array, labels: Array, epsilon: float) -> Array:
    with jax.default_matmul_precision("float32"):
        worst = worst_logits(model, as_float(images), labels, epsilon)
    return (worst < 0).sum(1) == worst.shape[1] - 1


def _check_channels(classifier: Classifier, photos: Any) -> None:
    if photos.shape[-1] != (channels := classifier.preprocessing.channels):
        raise InputError(
            f"got images of {photos.shape[-1]} channels, and a proof is about the model's own "
            f"input; give images of {channels}"
        )


def check_property_size(count: int, size: tuple[int, ...]) -> None:
    if count * size[0] * size[1] > MAX_PROPERTY_PIXELS:
        raise InputError(
            f"{count:,} properties of {size[1]} x {size[0]} pixels are too large; "
            f"export at most {MAX_PROPERTY_PIXELS // (size[0] * size[1]):,}"
        )


def export_properties(
    folder: str | Path,
    classifier: Classifier,
    images: Float[ArrayLike, "n h w c"],
    labels: Int[ArrayLike, " n"],
    epsilon: float = 8 / 255,
) -> None:
    """Writes `model.onnx`, one VNN-LIB file for each image, and VNN-COMP's `instances.csv`.

    A file describes a counterexample in the Linf ball, so `unsat` means robust.
    """
    folder, photos = Path(folder).expanduser(), check_photos(images)
    truth = check_labels(labels, len(photos), classifier.num_classes)
    digital_threat("linf", epsilon)
    check_property_size(len(photos), photos.shape[1:3])
    _check_channels(classifier, photos)
    if photos.shape[1:3] != (size := classifier.preprocessing.size):
        raise InputError(f"got images of {photos.shape[1:3]} pixels; the model takes {size}")
    folder.mkdir(parents=True, exist_ok=True)
    export_onnx(folder / "model.onnx", classifier)
    for index, label in enumerate(truth):
        values = (
            np.asarray(as_float(photos[np.array([index])])[0], float).transpose(2, 0, 1).ravel()
        )
        reach = epsilon + 1e-10  # Ten decimals are written, and must not cut into the ball.
        ends = zip((values - reach).clip(0), (values + reach).clip(None, 1), strict=True)
        classes = range(classifier.num_classes)
        lines = [
            f"; Image {index}, of class {label}, within Linf {epsilon:.9g}.",
            *(f"(declare-const X_{i} Real)" for i in range(len(values))),
            *(f"(declare-const Y_{j} Real)" for j in classes),
            *(
                f"(assert (<= X_{i} {high:.10f}))\n(assert (>= X_{i} {low:.10f}))"
                for i, (low, high) in enumerate(ends)
            ),
            "(assert (or",
            *(f"    (and (>= Y_{j} Y_{label}))" for j in classes if j != label),
            "))\n",
        ]
        write_text(folder / f"image_{index}.vnnlib", "\n".join(lines))
    rows = (f"model.onnx,image_{index}.vnnlib,{_TIMEOUT_SECONDS}\n" for index in range(len(truth)))
    write_text(folder / "instances.csv", "".join(rows))
