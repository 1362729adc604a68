"""Computing a PyTorch module's logits and their derivatives, for NumPy batches.

Importing this imports PyTorch.
"""

import contextlib
import copy
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from patch3d.models.adapters.chunks import Chunks, padded
from patch3d.models.adapters.hosted import Pullback


class TorchRunner:
    """Runs a module on the device that it is on, in chunks that fit there."""

    def __init__(
        self, forward: Callable[[torch.Tensor], torch.Tensor], device: torch.device, batch_size: int
    ) -> None:
        """`forward` maps channels-last images to logits, and has taken `batch_size` of them."""
        self._forward = forward
        self._device = device
        self._logit_chunks = Chunks(batch_size)
        self._gradient_chunks = Chunks(batch_size)
        self._tangent_chunks = Chunks(batch_size)
        self._most_kept = sys.maxsize  # The images whose graphs fit in memory together.

    def logits(self, images: np.ndarray) -> np.ndarray:
        def of_chunk(chunk: np.ndarray) -> np.ndarray:
            with torch.no_grad():
                return _to_numpy(self._checked_forward(torch.tensor(chunk, device=self._device)))

        return self._logit_chunks.joined(of_chunk, images)

    def linearize(self, images: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Keeps the graph for the backward pass. One that does not fit is rebuilt in chunks."""
        images = images.copy()  # The caller's buffer does not last until the backward pass.
        graphs = []
        if len(images) <= self._most_kept:
            try:
                graphs = self._gradient_chunks.map(
                    self._graph, images, final=(torch.OutOfMemoryError,)
                )
            except torch.OutOfMemoryError:
                self._most_kept = len(images) // 2

        def pullback(slopes: np.ndarray) -> np.ndarray:
            if graphs:
                try:
                    return _through_graphs(graphs, slopes)
                except torch.OutOfMemoryError:
                    self._most_kept = len(images) // 2
                finally:
                    graphs.clear()
            return self._gradient_chunks.joined(self._rebuilt_gradient, images, slopes)

        if not graphs:
            return self.logits(images), pullback
        return np.concatenate([_to_numpy(logits[:n]) for n, (_, logits) in graphs]), pullback

    def pushforward(self, images: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The derivative of each image's logits along its direction."""
        return self._tangent_chunks.joined(self._tangent, images, directions)

    def _tangent(self, chunk: np.ndarray, chunk_directions: np.ndarray) -> np.ndarray:
        images = torch.tensor(chunk, device=self._device)
        directions = torch.tensor(chunk_directions, device=self._device)
        with sdpa_kernel(SDPBackend.MATH), full_precision():  # Fused attention has reverse only.
            with contextlib.suppress(NotImplementedError), forward_ad.dual_level():
                logits = self._checked_forward(forward_ad.make_dual(images, directions))
                if (tangent := forward_ad.unpack_dual(logits).tangent) is not None:
                    return _to_numpy(tangent)
            # Some operation has no forward rule, so this differentiates the backward pass.
            _, tangent = torch.autograd.functional.jvp(
                self._checked_forward, images, directions, strict=True
            )
        return _to_numpy(tangent)

    def _checked_forward(self, images: torch.Tensor) -> torch.Tensor:
        with full_precision():
            logits = self._forward(images)
        if logits.ndim < 2 or len(logits) != len(images):
            raise ValueError(f"it returned shape {tuple(logits.shape)} for {len(images)} images")
        return logits.flatten(1).float()

    def _graph(self, chunk: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        images = torch.tensor(chunk, device=self._device, requires_grad=True)
        with torch.enable_grad():
            return images, self._checked_forward(images)

    def _rebuilt_gradient(self, chunk: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return _gradient(*self._graph(chunk), slopes)


def _through_graphs(graphs: list[Any], slopes: np.ndarray) -> np.ndarray:
    gradients = []
    for count, (images, logits) in graphs:
        gradients.append(_gradient(images, logits, padded(slopes[:count], len(images)))[:count])
        slopes = slopes[count:]
    return np.concatenate(gradients)


def _gradient(images: torch.Tensor, logits: torch.Tensor, slopes: np.ndarray) -> np.ndarray:
    with full_precision():
        (gradient,) = torch.autograd.grad(logits, images, logits.new_tensor(slopes))
    return _to_numpy(gradient)


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32, whose 10 bits would let a verdict depend on the card and the batch size."""
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def device_of(module: torch.nn.Module) -> torch.device:
    """Where the module's first weights are, and so where it takes its input."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def channels_first(images: torch.Tensor) -> torch.Tensor:
    """A copy, which a module may change in place."""
    return images.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


def named_outputs(returned: Any) -> dict[str, torch.Tensor]:
    """The tensors that a module returned, by name or else by position. Any `logits` come first."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    elif hasattr(returned, "__dataclass_fields__") and not isinstance(returned, Mapping):
        returned = vars(returned)
    if isinstance(returned, Mapping):
        items = sorted(returned.items(), key=lambda item: item[0] != "logits")
    else:
        items = list(enumerate(returned if isinstance(returned, tuple | list) else [returned]))
    return {str(name): value for name, value in items if torch.is_tensor(value)}


class _CopyingComputedTensors(torch.overrides.TorchFunctionMode):
    """Lets `deepcopy` take tensors with a history, such as `weight_norm` leaves in a module."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copied(module: torch.nn.Module) -> torch.nn.Module:
    with _CopyingComputedTensors():
        return copy.deepcopy(module)
