"""The few layer operations over which every architecture is written.

Each implementation of `Layers` gives an architecture another use: training (`trainable`),
inference (`folded`), inference on a small edit (`windowed`), certificates (`bounds`) and export
(`onnx_export`). So a new architecture gets all of them.
"""

from collections.abc import Callable
from typing import Any, Protocol


class Layers[T](Protocol):
    """The operations that an architecture may use on its feature maps `T`."""

    def conv(self, x: T, name: str, norm: str, features: int, size: int, stride: int = 1) -> T:
        """Convolution `name`, padded by `conv_padding`, then batch norm `norm`."""

    def depthwise(self, x: T, name: str, norm: str, features: int, size: int, stride: int = 1) -> T:
        """As `conv`, but each of the `features` channels has a filter of its own."""

    def relu(self, x: T, cap: float | None = None) -> T:
        """The rectifier, with an upper limit if given."""

    def add(self, x: T, y: T) -> T:
        """The sum of a residual branch `x` and its shortcut `y`.

        The branch comes first, as it must depend on every pixel that the shortcut depends on.
        """

    def max_pool(self, x: T, size: int, stride: int) -> T:
        """Max pooling, padded by `pool_padding`."""

    def average(self, x: T) -> T:
        """The mean over all positions."""

    def dense(self, x: T, name: str, features: int) -> T:
        """An affine map of the flattened input. An architecture ends with one."""


Architecture = Callable[[Layers[Any], Any, int], Any]
"""Called as `architecture(layers, x, num_classes)`, with normalised images `x`. Returns logits."""


def conv_padding(size: int) -> int:
    """The zeros that `conv` and `depthwise` add on each side. An even kernel enlarges the map."""
    return size // 2


def pool_padding(size: int) -> int:
    """The positions that `max_pool` adds on each side, which never win."""
    return (size - 1) // 2
