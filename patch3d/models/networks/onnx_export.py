"""Writing a network as ONNX: layer operations that add nodes to a graph."""

from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.extras import optional
from patch3d.data.files import write_bytes
from patch3d.models.networks.architectures import conv_padding, pool_padding
from patch3d.models.networks.folded import Weights
from patch3d.models.networks.network import built_in
from patch3d.victims.classifier import Classifier

_OPSET, _IR_VERSION = 13, 7  # Old enough for verifiers, and for any runtime.

_Value = tuple[str, int]  # A tensor's name, and its channels if it is still a map, or else 0.


class _Graph:
    def __init__(self, onnx: Any, weights: Weights) -> None:
        self.onnx, self.weights = onnx, weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, whose inputs are names or arrays, and returns its output's name."""
        output, names = f"{operation.lower()}_{len(self.nodes)}", []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}_{index}")
            if not isinstance(value, str):
                array = np.asarray(value, np.float32)
                self.constants.append(self.onnx.numpy_helper.from_array(array, names[-1]))
        self.nodes.append(self.onnx.helper.make_node(operation, names, [output], **attributes))
        return output

    def conv(
        self, x: _Value, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> _Value:
        kernel, bias = map(np.asarray, self.weights[name])
        how = _sliding(size, stride, conv_padding(size)) | {"group": x[1] // kernel.shape[2]}
        return self.node("Conv", x[0], kernel.transpose(3, 2, 0, 1), bias, **how), features

    depthwise = conv

    def relu(self, x: _Value, cap: float | None = None) -> _Value:
        return self.node("Relu", x[0]) if cap is None else self.node("Clip", x[0], 0, cap), x[1]

    def add(self, x: _Value, y: _Value) -> _Value:
        return self.node("Add", x[0], y[0]), x[1]

    def max_pool(self, x: _Value, size: int, stride: int) -> _Value:
        return self.node("MaxPool", x[0], **_sliding(size, stride, pool_padding(size))), x[1]

    def average(self, x: _Value) -> _Value:
        return self.node("GlobalAveragePool", x[0]), x[1]

    def dense(self, x: _Value, name: str, features: int) -> _Value:
        (flat, channels), (kernel, bias) = x, map(np.asarray, self.weights[name])
        if channels:  # Our maps flatten with their channels last, and ONNX's with them first.
            kernel = kernel.reshape(-1, channels, features).swapaxes(0, 1).reshape(-1, features)
            flat = self.node("Flatten", flat)
        return self.node("Gemm", flat, kernel.T, bias, transB=1), 0


def _sliding(size: int, stride: int, padding: int) -> dict[str, Any]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [padding] * 4}


def export_onnx(file: str | Path, classifier: Classifier) -> None:
    """Writes a model of a built-in architecture, with its normalisation inside.

    It maps `images` of shape (n, channels, height, width) in [0, 1] to `logits`.
    """
    model, onnx = built_in(classifier, "exporting to ONNX"), optional("onnx", "onnx", "exporting")
    graph, inputs = _Graph(onnx, model.weights), model.spec.inputs
    channels = inputs.preprocessing.channels
    mean, std = (np.reshape(values, (1, -1, 1, 1)) for values in (inputs.mean, inputs.std))
    normalized = graph.node("Div", graph.node("Sub", "images", mean), std)
    model.spec.run(graph, (normalized, max(channels, mean.size, std.size)))
    graph.nodes[-1].output[0] = "logits"
    shapes = {"images": (channels, *inputs.preprocessing.size), "logits": (classifier.num_classes,)}
    ends = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ("n", *shape))]
        for name, shape in shapes.items()
    )
    whole = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, model.spec.architecture, *ends, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    write_bytes(Path(file).expanduser(), whole.SerializeToString())
