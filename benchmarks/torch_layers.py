"""Any of our networks as a PyTorch module with the same folded weights."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from patch3d import Classifier
from patch3d.models.networks.layers import conv_padding, pool_padding
from patch3d.models.networks.network import built_in


def _key(layer: str, part: str) -> str:
    """A `ParameterDict` takes no dots in its keys."""
    return f"{layer}_{part}".replace(".", "_")


class TorchNetwork(torch.nn.Module):
    """Maps (n, 3, h, w) images in [0, 1] to logits, channels-last, through the layer operations."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        model = built_in(network, "the baseline")
        self.spec = model.spec
        self.weights = torch.nn.ParameterDict()
        for name, pair in model.weights.items():
            kernel, bias = (torch.tensor(np.asarray(array)) for array in pair)
            if kernel.ndim == 4:
                kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            self.weights[_key(name, "kernel")] = kernel
            self.weights[_key(name, "bias")] = bias
        self.mean, self.std = (
            torch.nn.Parameter(torch.tensor(values).view(3, 1, 1))
            for values in (self.spec.inputs.mean, self.spec.inputs.std)
        )
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.spec.run(self, x)

    def _layer(self, name: str) -> list[Tensor]:
        return [self.weights[_key(name, part)] for part in ("kernel", "bias")]

    def conv(
        self, x: Tensor, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Tensor:
        kernel, bias = self._layer(name)
        groups = x.shape[1] // kernel.shape[1]
        return F.conv2d(x, kernel, bias, stride, conv_padding(size), groups=groups)

    depthwise = conv

    def relu(self, x: Tensor, cap: float | None = None) -> Tensor:
        return x.relu_() if cap is None else F.hardtanh_(x, 0, cap)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        return F.max_pool2d(x, size, stride, pool_padding(size))

    def average(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def dense(self, x: Tensor, name: str, features: int) -> Tensor:
        kernel, bias = self._layer(name)
        return torch.addmm(bias, x.movedim(1, -1).flatten(1), kernel)
