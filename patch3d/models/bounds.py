"""Interval bounds: layer operations on boxes that hold every value that the inputs allow."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.maps import flattened
from patch3d.models.folded import Folded, Weights
from patch3d.models.network import FoldedModel


class Box(NamedTuple):
    """Values within `radius` of `centre`. A dense layer's keeps its input's radius and kernel."""

    centre: Array
    radius: Array
    made_from: tuple[Array, Array] | None = None

    @staticmethod
    def between(low: Array, high: Array) -> "Box":
        return Box((low + high) / 2, (high - low) / 2)

    def through(self, increasing: Callable[[Array], Array]) -> "Box":
        return Box.between(
            increasing(self.centre - self.radius), increasing(self.centre + self.radius)
        )

    def widened(self, terms: int) -> Array:
        """The radius, with room for the worst rounding of a sum of so many products."""
        return self.radius + (terms + 4) * np.finfo(self.centre.dtype).eps * (
            jnp.abs(self.centre) + self.radius
        )


class Bounds:
    """Layer operations on `Box`es (Gowal et al., 2018)."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.plain = weights, Folded(weights)

    def conv(self, x: Box, name: str, norm: str, features: int, size: int, stride: int = 1) -> Box:
        return self._affine(partial(conv, stride=stride, padding=size // 2, direct=True), x, name)

    def depthwise(
        self, x: Box, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Box:
        return self._affine(partial(depthwise, stride=stride, padding=size // 2), x, name)

    def dense(self, x: Box, name: str, features: int) -> Box:
        flat = Box(flattened(x.centre), flattened(x.radius))
        kernel, _ = self.weights[name]
        box = self._affine(jnp.matmul, flat, name)
        return box._replace(made_from=(flat.widened(len(kernel)), kernel))

    def _affine(self, apply: Callable[[Any, Any], Array], x: Box, name: str) -> Box:
        kernel, bias = self.weights[name]
        radius = apply(x.widened(kernel[..., 0].size), jnp.abs(kernel))
        return Box(apply(x.centre, kernel) + bias, radius)

    def relu(self, x: Box, cap: float | None = None) -> Box:
        return x.through(partial(self.plain.relu, cap=cap))

    def add(self, x: Box, y: Box) -> Box:
        return Box(x.centre + y.centre, x.radius + y.radius)

    def max_pool(self, x: Box, size: int, stride: int) -> Box:
        return x.through(partial(self.plain.max_pool, size=size, stride=stride))

    def average(self, x: Box) -> Box:
        return Box(self.plain.average(x.centre), self.plain.average(x.radius))


def worst_logits(
    model: FoldedModel, images: Float[Array, "n h w 3"], labels: Int[Array, " n"], epsilon: Any
) -> Float[Array, "n classes"]:
    """Upper bounds on each logit minus the true one, if no pixel moves by more than `epsilon`.

    The last layer is bounded together with that difference, which is tighter.
    """
    box = Box(images, epsilon).through(lambda ends: model.spec.maps(ends.clip(0, 1)))
    logits: Any = model.spec.run(Bounds(model.weights), box)
    radius, kernel = logits.made_from
    spread = (radius[:, :, None] * jnp.abs(kernel - kernel.T[labels][:, :, None])).sum(1)
    return logits.centre - jnp.take_along_axis(logits.centre, labels[:, None], 1) + spread
