"""Any of our networks as a PyTorch module with the same folded weights."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from patch3d import Classifier


class TorchNetwork(torch.nn.Module):
    """Maps (n, 3, h, w) images in [0, 1] to logits, by implementing the layer operations."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        model = network.forward.args[0]
        self.spec, self.weights = model.spec, {}
        for name, pair in model.weights.items():
            kernel, bias = (torch.tensor(np.asarray(array)) for array in pair)
            if kernel.ndim == 4:
                kernel = kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            self.weights[name] = kernel, bias
        self.mean, self.std = (
            torch.tensor(v).view(3, 1, 1) for v in (self.spec.inputs.mean, self.spec.inputs.std)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.spec.run(self, x)

    def conv(
        self, x: Tensor, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Tensor:
        kernel, bias = self.weights[name]
        return F.conv2d(x, kernel, bias, stride, size // 2)

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        return F.max_pool2d(x, size, stride, size // 2)

    def average(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))

    def dense(self, x: Tensor, name: str, features: int) -> Tensor:
        kernel, bias = self.weights[name]
        return torch.addmm(bias, x.movedim(1, -1).flatten(1), kernel)
