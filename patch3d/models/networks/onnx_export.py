"""Writing a network as ONNX: layer operations that add nodes to a graph."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patch3d.core.extras import optional
from patch3d.data.files import write_bytes
from patch3d.models.networks.folded import Weights
from patch3d.models.networks.layers import conv_padding, pool_padding
from patch3d.models.networks.network import built_in
from patch3d.victims.classifier import Classifier

# Both are old enough for verifiers, and for any runtime.
_OPSET = 13
_IR_VERSION = 7


class _Tensor(NamedTuple):
    """A value in the graph. Its `channels` are None once it has been flattened."""

    name: str
    channels: int | None


class _Graph:
    """Layer operations that add nodes to an ONNX graph."""

    def __init__(self, onnx: Any, weights: Weights) -> None:
        self.onnx = onnx
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, whose inputs are names or arrays, and returns its output's name."""
        output = f"{operation.lower()}_{len(self.nodes)}"
        names = [
            value if isinstance(value, str) else self._constant(f"{output}_{index}", value)
            for index, value in enumerate(inputs)
        ]
        self.nodes.append(self.onnx.helper.make_node(operation, names, [output], **attributes))
        return output

    def _constant(self, name: str, value: Any) -> str:
        array = np.asarray(value, np.float32)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def conv(
        self, x: _Tensor, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> _Tensor:
        kernel, bias = map(np.asarray, self.weights[name])
        sliding = _sliding(size, stride, conv_padding(size))
        group = x.channels // kernel.shape[2]
        kernel = kernel.transpose(3, 2, 0, 1)
        return _Tensor(self.node("Conv", x.name, kernel, bias, group=group, **sliding), features)

    depthwise = conv

    def relu(self, x: _Tensor, cap: float | None = None) -> _Tensor:
        name = self.node("Relu", x.name) if cap is None else self.node("Clip", x.name, 0, cap)
        return _Tensor(name, x.channels)

    def add(self, x: _Tensor, y: _Tensor) -> _Tensor:
        return _Tensor(self.node("Add", x.name, y.name), x.channels)

    def max_pool(self, x: _Tensor, size: int, stride: int) -> _Tensor:
        sliding = _sliding(size, stride, pool_padding(size))
        return _Tensor(self.node("MaxPool", x.name, **sliding), x.channels)

    def average(self, x: _Tensor) -> _Tensor:
        return _Tensor(self.node("GlobalAveragePool", x.name), x.channels)

    def dense(self, x: _Tensor, name: str, features: int) -> _Tensor:
        kernel, bias = map(np.asarray, self.weights[name])
        flat = x.name
        if x.channels:  # Our maps flatten with their channels last, and ONNX's with them first.
            kernel = kernel.reshape(-1, x.channels, features).swapaxes(0, 1).reshape(-1, features)
            flat = self.node("Flatten", x.name)
        return _Tensor(self.node("Gemm", flat, kernel.T, bias, transB=1), channels=None)


def _sliding(size: int, stride: int, padding: int) -> dict[str, Any]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}


def export_onnx(file: str | Path, classifier: Classifier) -> None:
    """Writes a model as ONNX, with its batch norms folded and its normalisation inside.

    The graph maps `images`, float32 in [0, 1] of shape (n, channels, height, width), to `logits`
    of shape (n, classes). It uses opset 13, and needs this package's `onnx` extra.

    Args:
        file: The `.onnx` file to write.
        classifier: A model of a built-in architecture, as loaded or trained here.
    """
    model = built_in(classifier, "exporting to ONNX")
    onnx = optional("onnx", "onnx", "exporting")
    inputs = model.spec.inputs
    channels = inputs.preprocessing.channels
    mean, std = (np.reshape(values, (1, -1, 1, 1)) for values in (inputs.mean, inputs.std))

    graph = _Graph(onnx, model.weights)
    normalized = graph.node("Div", graph.node("Sub", "images", mean), std)
    model.spec.run(graph, _Tensor(normalized, max(channels, mean.size, std.size)))
    graph.nodes[-1].output[0] = "logits"

    def batch_of(name: str, *shape: int) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ("n", *shape))

    exported = onnx.helper.make_model(
        onnx.helper.make_graph(
            graph.nodes,
            name=model.spec.architecture,
            inputs=[batch_of("images", channels, *inputs.preprocessing.size)],
            outputs=[batch_of("logits", classifier.num_classes)],
            initializer=graph.constants,
        ),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    write_bytes(Path(file).expanduser(), exported.SerializeToString())
