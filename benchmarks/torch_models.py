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
    _compiled: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def runner(self, model: Any, size: int, batch: int | None = None) -> Callable[[Tensor], Tensor]:
        """Calls the model in this mode. It is compiled only for batches of the size `batch`."""
        model, training = model.to(DEVICE), model.training
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            model.eval()(torch.zeros(1, 3, size, size, device=DEVICE))
        model.train(training)

        def run(images: Tensor) -> Tensor:
            passes = 1 + images.requires_grad + 2 * training
            self.flops += counter.get_total_flops() * len(images) * passes
            if self.name == "compiled" and len(images) == batch:
                images = images.contiguous(memory_format=torch.channels_last)
                frozen = not (training or images.requires_grad)
                with (
                    torch._inductor.config.patch(freezing=frozen),
                    torch.set_grad_enabled(not frozen),
                ):
                    return self._compiled.setdefault(model, torch.compile(model, dynamic=False))(
                        images
                    )
            with torch.autocast(DEVICE, torch.bfloat16, self.name == "bfloat16"):
                return model(images).float()

        return run
