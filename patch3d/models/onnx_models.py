"""An ONNX file as a classifier without gradients, through onnxruntime."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from patch3d.core.batching import blocks
from patch3d.core.classifier import Classifier
from patch3d.core.errors import InputError
from patch3d.core.extras import optional
from patch3d.core.files import file_digest
from patch3d.models.description import Description, Inputs, require_normalization
from patch3d.models.hosted import hosted_classifier

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def load_onnx(
    file: Path, found: Inputs | None, given: Description, names: Sequence[str] | None
) -> Classifier:
    """The model takes RGB images, channels first or last. Its first output is the logits."""
    runtime = optional("onnxruntime", "onnx", f"reading {file}")
    if found is None:
        require_normalization(given, str(file))
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # JAX needs the cores.
    providers = [p for p in runtime.get_available_providers() if p.startswith(("CUDA", "CPU"))]
    try:
        session = runtime.InferenceSession(file, options, providers)
    except Exception as error:  # Its errors share no other base class.
        raise InputError(f"{file} is not a readable ONNX model: {error}") from None
    first, *others = session.get_inputs()
    sizes = [size if isinstance(size, int) else 0 for size in first.shape]
    if others or len(sizes) != 4 or 3 not in sizes[1::2] or first.type not in _TYPES:
        raise InputError(
            f"{file} takes {first.type} of shape {first.shape}{' and more' * bool(others)}; "
            "export it with one float input of shape (n, 3, height, width)"
        )
    axes, sides = ((0, 3, 1, 2), sizes[2:]) if sizes[1] == 3 else ((0, 1, 2, 3), sizes[1:3])
    if all(sides) and given.input_size is None:
        given = given.updated({"input_size": sides})
    inputs = (found or Inputs(())).described(given, names)

    def run(images: np.ndarray) -> np.ndarray:
        pixels = np.asarray(images, _TYPES[first.type]).transpose(axes)
        batches = (
            np.ascontiguousarray(pixels[rows])
            for rows in blocks(len(pixels), sizes[0] or len(pixels))
        )
        logits = np.concatenate([session.run(None, {first.name: batch})[0] for batch in batches])
        return logits[: len(pixels)].reshape(len(pixels), *(n for n in logits.shape[1:] if n > 1))

    return hosted_classifier(str(file), inputs, file_digest(file), run)
