"""An ONNX file as a classifier: onnxruntime computes its logits, and PyTorch its gradients."""

import logging
import math
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.errors import InputError, one_line
from patch3d.core.extras import optional
from patch3d.data.files import file_digest
from patch3d.models.adapters.chunks import Chunks
from patch3d.models.adapters.hosted import HostedModel, agree, on_worker, trial_images
from patch3d.models.adapters.outputs import choose_output
from patch3d.models.adapters.torch_models import on_jax_device
from patch3d.models.partial_descriptions import SelfDescription, UserDescription

_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
# The order in which a model takes the axes of our channels-last images.
_CHANNELS_FIRST = (0, 3, 1, 2)
_CHANNELS_LAST = (0, 1, 2, 3)
_HALF_TOLERANCE = 2e-2  # The runtimes round float16 at different steps.


class _Session:
    """An ONNX model in onnxruntime, with the layout of its image input."""

    def __init__(self, file: Path) -> None:
        self.file = file
        runtime = optional("onnxruntime", "onnx", f"reading {file}")
        options = _quiet_options(runtime)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # JAX needs cores.
        providers: list[Any] = ["CPUExecutionProvider"]
        if "CUDAExecutionProvider" in runtime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": 0}))
        try:
            self._session = runtime.InferenceSession(file, options, providers)
        except Exception as error:  # Its errors share no other base class.
            raise InputError(f"{file} is not a readable ONNX model ({one_line(error)})") from None
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            raise self._unusable(inputs)
        sizes = [n if isinstance(n, int) and n > 0 else 0 for n in inputs[0].shape]
        if sizes[1] in (1, 3) or not (sizes[1] or sizes[3] in (1, 3)):
            self.axes = _CHANNELS_FIRST
        elif sizes[3] in (1, 3):
            self.axes = _CHANNELS_LAST
        else:
            raise self._unusable(inputs)
        # Each is 0 where the file leaves it open.
        self.batch_size, *self.size, self.channels = (sizes[i] for i in np.argsort(self.axes))
        self.dtype = _TYPES[inputs[0].type]
        self.output_names = [output.name for output in self._session.get_outputs()]

    def _unusable(self, inputs: list[Any]) -> InputError:
        taken = " and ".join(f"{arg.type} of shape {arg.shape}" for arg in inputs) or "nothing"
        return InputError(
            f"{self.file} takes {taken}; export it with one float input of shape "
            "(n, channels, height, width), with 1 or 3 channels"
        )

    def run(self, images: np.ndarray, outputs: list[str]) -> list[Any]:
        pixels = np.ascontiguousarray(images.transpose(self.axes), self.dtype)
        return self._session.run(outputs, {self._session.get_inputs()[0].name: pixels})

    def first_accepted(self, shape: tuple[int, ...]) -> tuple[int, dict[str, tuple[int, ...]]]:
        """A batch size that works, and the shape of each output for one image of this shape."""
        problems = []
        for count in [self.batch_size] if self.batch_size else [2, 1]:
            try:
                values = self.run(np.zeros((count, *shape)), self.output_names)
            except Exception as error:  # Its errors share no other base class.
                problems.append(one_line(error))
                continue
            shapes = {
                name: value.shape[1:]
                for name, value in zip(self.output_names, values, strict=True)
                if isinstance(value, np.ndarray) and value.shape[:1] == (count,)
            }
            if shapes:
                return count, shapes
            problems.append("no output has a row for each image")
        raise InputError(
            f"{self.file} fails on images of shape {shape} ({problems[0]}); "
            "check input_size and channels"
        )


def load_onnx(file: Path, given: UserDescription, stated: SelfDescription) -> HostedModel:
    """The model takes one batch of images, channels first or last."""
    given.refuse("weights_key", "an ONNX file is not a checkpoint")
    digests = tuple(map(file_digest, [file, *side_files(file)]))
    session = _Session(file)
    if all(session.size):
        stated = stated.updated(input_size=session.size)
    if session.channels:
        stated = stated.updated(channels=session.channels)
    inputs = given.inputs(str(file), stated)
    batch_size, shapes = session.first_accepted(inputs.preprocessing.shape)
    wanted = given.description.logits_output
    output = choose_output(str(file), shapes, wanted, len(inputs.class_names))
    if len(shapes) > 1:
        inputs = inputs.with_choice("logits_output", output)
    inputs = inputs.with_classes(math.prod(shapes[output]))
    chunks = Chunks(batch_size)

    def of_chunk(images: np.ndarray) -> np.ndarray:
        (logits,) = session.run(images, [output])
        return logits.reshape(len(images), len(inputs.class_names)).astype(np.float32)

    model = HostedModel(
        str(file), inputs, digests, lambda images: chunks.joined(of_chunk, images), None
    )
    images = trial_images(inputs)
    logits = model.try_logits(images)
    try:
        runner = on_worker(_converted, session, output, batch_size, images, logits)
    except Exception as error:  # The converter may raise anything.
        logging.getLogger(__name__).warning(
            f"{file} has no gradients, as converting it to PyTorch failed ({one_line(error)}); "
            "attack it with --attacks=square"
        )
    else:
        model.linearize = runner.linearize
        model.pushforward = runner.pushforward
    return model


def _converted(
    session: _Session, output: str, batch_size: int, images: np.ndarray, expected: np.ndarray
) -> Any:
    """The model in a `TorchRunner`, provided that it gives the expected logits and a gradient."""
    converter = optional("onnx2pytorch", "onnx", "the conversion")
    import torch

    from patch3d.models.adapters.torch_runner import TorchRunner, device_of

    simplified = _simplified(session.file)
    for node in _messages(simplified, "NodeProto"):
        if node.domain not in ("", "ai.onnx"):
            raise ValueError(f"{node.domain}.{node.op_type} is not a standard operator")
    warnings.filterwarnings("ignore", module="onnx2pytorch")  # They are of no use to a user.
    with warnings.catch_warnings():
        # For an operator that it lacks, it would call whichever function of PyTorch has that name.
        warnings.filterwarnings("error", "No explicit conversion")
        module = on_jax_device(converter.ConvertModel(simplified)).eval().requires_grad_(False)

    def forward(images: Any) -> Any:
        outputs = module(images.permute(session.axes).to(getattr(torch, session.dtype)).clone())
        return outputs[session.output_names.index(output)] if isinstance(outputs, list) else outputs

    runner = TorchRunner(forward, device_of(module), batch_size)
    logits, pullback = runner.linearize(images)
    is_half = any(tensor.dtype == torch.float16 for tensor in module.state_dict().values())
    if not (agree(logits, expected, _HALF_TOLERANCE) if is_half else agree(logits, expected)):
        raise ValueError("its logits differ from onnxruntime's")
    if not pullback(np.random.default_rng(0).standard_normal(logits.shape, np.float32)).any():
        raise ValueError("its gradient is zero, as a quantised model's is")
    return runner


def _simplified(file: Path) -> Any:
    """The model with its functions inlined and its constants folded, as the converter needs."""
    onnx = optional("onnx", "onnx", f"reading {file}")
    runtime = optional("onnxruntime", "onnx", f"reading {file}")
    with tempfile.TemporaryDirectory() as folder:
        options = _quiet_options(runtime)
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _quiet_options(runtime: Any) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    return options


def side_files(file: Path) -> list[Path]:
    """The files that hold an ONNX model's large tensors. They must lie in its own folder."""
    onnx = optional("onnx", "onnx", f"reading {file}")
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except Exception as error:  # Protobuf's errors differ between its implementations.
        raise InputError(f"{file} is not a readable ONNX model ({one_line(error)})") from None
    locations = {
        entry.value
        for tensor in _messages(model, "TensorProto")
        for entry in tensor.external_data
        if entry.key == "location"
    }
    folders = {file.parent.resolve(), file.resolve().parent}  # A download's files are all links.
    files = [file.parent / location for location in sorted(locations)]
    for side_file in files:
        if not any(map(side_file.resolve().is_relative_to, folders)):
            raise InputError(f"{file} takes weights from {side_file}, outside its own folder")
        if not side_file.is_file():
            raise InputError(f"{file} keeps its weights in {side_file}, which is missing")
    return files


def _messages(message: Any, kind: str) -> Iterator[Any]:
    """Every protobuf message of this kind within another, as in its subgraphs and functions."""
    if message.DESCRIPTOR.name == kind:
        yield message
    if message.DESCRIPTOR.name == "TensorProto":  # Listing its fields would copy its data.
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _messages(part, kind)
