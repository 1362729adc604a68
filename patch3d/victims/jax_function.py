"""A user's JAX function, run with our fast CPU kernels or exactly as it is written."""

from collections.abc import Callable
from typing import Any

from patch3d.core.errors import InputError
from patch3d.core.kernels.rewrite import with_our_kernels
from patch3d.core.pytree import pytree, static

FAST = "fast"
AS_WRITTEN = "as_written"
KERNELS = (FAST, AS_WRITTEN)


@pytree
class JaxFunction:
    """A victim's `forward` that calls a user's function.

    Attributes:
        function: The function, with any weights as its leaves.
        kernels: With `fast`, a CPU replaces its convolutions and poolings by ours, which round
            differently. With `as_written`, nothing is replaced.
    """

    function: Callable[..., Any]
    kernels: str = static()

    def __post_init__(self) -> None:
        if self.kernels not in KERNELS:
            raise InputError(f"kernels is {self.kernels!r}; give one of {', '.join(KERNELS)}")

    def __call__(self, *arguments: Any) -> Any:
        if self.kernels == AS_WRITTEN:
            return self.function(*arguments)
        return with_our_kernels(self.function, *arguments)
