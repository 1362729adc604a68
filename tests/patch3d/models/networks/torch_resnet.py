"""ResNets in PyTorch, from a state dict: an oracle that shares no code with ours."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor


class TorchResNet:
    """Maps (n, 3, h, w) images in [0, 1] to logits, channels-last.

    Args:
        file: Safetensors weights with torchvision's names.
        dtype: The precision of weights and activations.
    """

    def __init__(self, file: str | Path, dtype: torch.dtype = torch.float32) -> None:
        self.state = {k: v.to(dtype) for k, v in safetensors.torch.load_file(file).items()}
        self.mean = torch.tensor([0.485, 0.456, 0.406], dtype=dtype).view(3, 1, 1)
        self.std = torch.tensor([0.229, 0.224, 0.225], dtype=dtype).view(3, 1, 1)
        self.convs: dict[str, Any] = {}
        for key, kernel in self.state.items():
            if kernel.ndim == 4:
                name = key.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                parts = ("running_mean", "running_var", "weight", "bias")
                statistics = [self.state[f"{norm}.{part}"] for part in parts]
                self.convs[name] = (kernel, statistics)

    def conv(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel, statistics = self.convs[name]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, *statistics)

    def __call__(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        x = F.max_pool2d(self.conv(x, "conv1", 2), 3, 2, 1).relu_()
        for name in sorted({name[:8] for name in self.convs if name.startswith("layer")}):
            stride = 2 if name.endswith(".0") and name != "layer1.0" else 1
            if f"{name}.conv3" in self.convs:
                y = self.conv(x, f"{name}.conv1").relu_()
                y = self.conv(self.conv(y, f"{name}.conv2", stride).relu_(), f"{name}.conv3")
            else:
                y = self.conv(self.conv(x, f"{name}.conv1", stride).relu_(), f"{name}.conv2")
            if f"{name}.downsample.0" in self.convs:
                x = self.conv(x, f"{name}.downsample.0", stride)
            x = y.add_(x).relu_()
        return F.linear(x.mean((2, 3)), self.state["fc.weight"], self.state["fc.bias"])
