"""Any of our networks as a PyTorch module with the same folded weights."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from patch3d import Classifier
from patch3d.models.networks.network import built_in


class TorchNetwork(torch.nn.Module):
    """Maps (n, 3, h, w) images in [0, 1] to logits, channels-last, through the layer operations."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        model = built_in(network, "the baseline")
        self.spec, self.weights = model.spec, torch.nn.ParameterDict()
        for name, pair in model.weights.items():
            kernel, bias = (torch.tensor(np.asarray(array)) for array in pair)
            if kernel.ndim == 4:
                kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            self.weights[name.replace(".", "_") + "k"] = kernel
            self.weights[name.replace(".", "_") + "b"] = bias
        self.mean, self.std = (
            torch.nn.Parameter(torch.tensor(values).view(3, 1, 1))
            for values in (self.spec.inputs.mean, self.spec.inputs.std)
        )
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.spec.run(self, x)

    def _layer(self, name: str) -> list[Tensor]:
        return [self.weights[name.replace(".", "_") + part] for part in "kb"]

    def conv(
        self, x: Tensor, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Tensor:
        kernel, bias = self._layer(name)
        return F.conv2d(x, kernel, bias, stride, size // 2, groups=x.shape[1] // kernel.shape[1])

    depthwise = conv

    def relu(self, x: Tensor, cap: float | None = None) -> Tensor:
        return x.relu_() if cap is None else F.hardtanh_(x, 0, cap)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        return F.max_pool2d(x, size, stride, (size - 1) // 2)

    def average(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def dense(self, x: Tensor, name: str, features: int) -> Tensor:
        kernel, bias = self._layer(name)
        return torch.addmm(bias, x.movedim(1, -1).flatten(1), kernel)
