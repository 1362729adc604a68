"""What a threat is: the set of images that an attacker may choose from, around one example."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Float, PRNGKeyArray

from patch3d.goals.goal import Goal

Image = Float[Array, "h w c"]


class Example(NamedTuple):
    """One image under attack. The examples of a batch have a leading axis in every field.

    Attributes:
        key: The source of this image's random draws.
        image: Floats in [0, 1].
        goal: What the attacker wants of the victim's outputs.
        rival: For an attack that tries wrong classes in turn, the one that it tries now.
        reference: For a loss that moves away from the clean outputs, those outputs.
        mask: For stickers, booleans (h, w) that are true under them.
    """

    key: PRNGKeyArray
    image: Image
    goal: Goal
    rival: Any = None
    reference: Any = None
    mask: Any = None


class Threat(Protocol):
    """A pytree that says which changes are allowed, and how to move among them."""

    def random_point(self, example: Example) -> Image:
        """A start inside the set."""

    def direction(self, gradient: Image) -> Image:
        """The unit step of steepest ascent."""

    def project(self, point: Image, example: Example) -> Image:
        """A nearby point of the set."""


def draw_noise(distribution: Callable[..., Array], example: Example, **limits: float) -> Image:
    """Noise of the image's shape. Drawn flat, as a CPU cannot vectorise over three channels."""
    return distribution(example.key, (example.image.size,), **limits).reshape(example.image.shape)
