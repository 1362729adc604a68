"""Writing robustness problems for other verifiers, in the VNN-LIB format."""

from pathlib import Path
from typing import Any

import numpy as np

from artifact_design.certificates.intervals import check_channels
from patch3d.core.checks import as_float
from patch3d.core.errors import InputError
from patch3d.data.files import write_text
from patch3d.models.networks.onnx_export import export_onnx
from patch3d.victims.classifier import Classifier

MAX_PROPERTY_PIXELS = 2**23  # In all the files together. Each takes about 300 bytes.
_TIMEOUT_SECONDS = 300
_ROUNDING = 1e-10  # Ten decimals are written, and their rounding must not cut into the ball.


def check_property_size(count: int, size: tuple[int, ...]) -> None:
    """Refuses to write so many properties of images of this height and width."""
    height, width = size
    if count * height * width > MAX_PROPERTY_PIXELS:
        raise InputError(
            f"{count:,} properties of {width} x {height} pixels are too large; "
            f"export at most {MAX_PROPERTY_PIXELS // (height * width):,}"
        )


def write_properties(
    folder: Path, classifier: Classifier, images: Any, labels: np.ndarray, epsilon: float
) -> None:
    """Writes `model.onnx`, a VNN-LIB file for each checked image, and `instances.csv`."""
    check_property_size(len(images), images.shape[1:3])
    check_channels(classifier, images)
    size = classifier.preprocessing.size
    if images.shape[1:3] != size:
        raise InputError(f"got images of {images.shape[1:3]} pixels; the model takes {size}")
    folder.mkdir(parents=True, exist_ok=True)
    export_onnx(folder / "model.onnx", classifier)
    instances = []
    for index, label in enumerate(labels.tolist()):
        (image,) = np.asarray(as_float(images[np.array([index])]), float)
        heading = f"; Image {index}, of class {label}, within Linf {epsilon:.9g}."
        lines = _counterexample(image, label, classifier.num_classes, epsilon)
        write_text(folder / f"image_{index}.vnnlib", "\n".join([heading, *lines]))
        instances.append(f"model.onnx,image_{index}.vnnlib,{_TIMEOUT_SECONDS}\n")
    write_text(folder / "instances.csv", "".join(instances))


def _counterexample(image: np.ndarray, label: int, num_classes: int, epsilon: float) -> list[str]:
    """States that X lies in the Linf ball, and that some wrong logit Y reaches the true one."""
    values = image.transpose(2, 0, 1).ravel()  # The ONNX model takes channels first.
    reach = epsilon + _ROUNDING
    lows = (values - reach).clip(0)
    highs = (values + reach).clip(None, 1)
    return [
        *(f"(declare-const X_{i} Real)" for i in range(len(values))),
        *(f"(declare-const Y_{j} Real)" for j in range(num_classes)),
        *(
            f"(assert (<= X_{i} {high:.10f}))\n(assert (>= X_{i} {low:.10f}))"
            for i, (low, high) in enumerate(zip(lows, highs, strict=True))
        ),
        "(assert (or",
        *(f"    (and (>= Y_{j} Y_{label}))" for j in range(num_classes) if j != label),
        "))\n",
    ]
