"""The ways in which a baseline runs its model, and counting the work that it does."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
import torch._inductor.config
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True  # As JAX's default, and as cuDNN's.


def tensor(images: Any) -> Tensor:
    """Channels-last images as PyTorch indexes them."""
    return torch.tensor(np.asarray(images), device=DEVICE).movedim(-1, -3)


@dataclasses.dataclass
class Mode:
    """`eager`, `compiled` or `bfloat16`. `flops` counts the plain convolutions' work so far."""

    name: str
    flops: float = 0.0
    _per_image: int = 0

    def runner(self, model: Any, size: int, batch: int | None = None) -> Callable[[Tensor], Tensor]:
        """Calls the job's model in this mode. It is compiled only for batches of size `batch`."""
        model = model.to(DEVICE)
        training = model.training
        batch = batch if self.name == "compiled" else None
        compiled = torch.compile(model, dynamic=False) if batch else model
        if not self._per_image:
            with FlopCounterMode(display=False) as counter, torch.no_grad():
                model.eval()(torch.zeros(1, 3, size, size, device=DEVICE))
            self._per_image = counter.get_total_flops()
            model.train(training)

        def run(images: Tensor) -> Tensor:
            passes = 1  # Each gradient costs as much as the forward pass.
            passes += 1 if images.requires_grad else 0
            passes += 2 if training else 0
            self.flops += self._per_image * len(images) * passes
            if len(images) == batch:
                frozen = not (training or images.requires_grad)
                with (
                    torch._inductor.config.patch(freezing=frozen),
                    torch.set_grad_enabled(not frozen),
                ):
                    return compiled(images.contiguous(memory_format=torch.channels_last))
            with torch.autocast(DEVICE, torch.bfloat16, self.name == "bfloat16"):
                return model(images).float()

        return run
