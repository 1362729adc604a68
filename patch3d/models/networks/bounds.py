"""Interval bounds: layer operations on boxes that hold every value that the inputs allow.

The model is the one with its batch norms folded into float32 weights, which `export_onnx` writes.
Under the matmul precision `float32`, each box holds that model's values in exact arithmetic, and
also in any float32 evaluation that sums each layer's products directly: in any order, with or
without fused multiply-adds or flushing to zero. Evaluations that round operands further (TF32,
bfloat16) or transform them (Winograd's method, an FFT) may stray beyond it.

The allowance for rounding comes from one fact (Higham, 2002, Section 3.1). With u = 2**-24, a sum
of n products is off by at most n u / (1 - n u) times the sum of the products' absolute values. For
inputs within r of c, a layer has three such sums: the model's own, of inputs up to |c| + r; the
centre's, of c; and the radius's, of r. Together they are off by 2 n u (|c| + r) |W|, to first
order. `_rounding` is that factor, with room for the higher orders and the few other operations.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.maps import flattened
from patch3d.models.networks.folded import Folded, Weights
from patch3d.models.networks.layers import conv_padding
from patch3d.models.networks.network import FoldedModel, ModelSpec

_UNIT = 2.0**-24  # The largest relative error of one float32 operation.
_SPARE_TERMS = 8  # For the bias, a division, and the arithmetic of the allowance itself.
# Underflow loses up to 2**-126 in an operation, whatever the operands' size. The allowance for a
# value of this size covers that 128 times over, so nothing is counted as any smaller.
_LEAST_SIZE = 2.0**-96
# A radius is at least 2 u times the sum of its terms' sizes. Below this, no partial sum overflows.
_GREATEST_RADIUS = 2.0**103


def _rounding(terms: int) -> float:
    """The allowance for a sum of so many terms, as a share of the sum of their sizes."""
    first_order = 2 * (terms + _SPARE_TERMS) * _UNIT
    return first_order / (1 - first_order) if first_order < 1 else math.inf


def _size(values: Array) -> Array:
    return jnp.abs(values) + _LEAST_SIZE


def _unless_overflowing(radius: Array) -> Array:
    """NaN where the model may overflow. It reaches the logits, and so nothing is proven."""
    return jnp.where(radius < _GREATEST_RADIUS, radius, jnp.nan)


class Box(NamedTuple):
    """Values within `radius` of `centre`. A dense layer's box keeps its input and its name."""

    centre: Array
    radius: Array
    made_from: tuple["Box", str] | None = None

    @staticmethod
    def between(first: Array, second: Array) -> "Box":
        """The box with these ends, each of which may have been rounded once."""
        return Box((first + second) / 2, jnp.abs(second - first) / 2).widened()

    def through(self, exact_and_increasing: Callable[[Array], Array]) -> "Box":
        low = exact_and_increasing(self.centre - self.radius)
        high = exact_and_increasing(self.centre + self.radius)
        return Box.between(low, high)

    def allowance(self, terms: int) -> Array:
        """Each value's part of the rounding of a sum of so many terms, for a weight of one."""
        return _rounding(terms) * (_size(self.centre) + self.radius)

    def widened(self, terms: int = 0) -> "Box":
        """With room for the rounding of such a sum or, without terms, of a few operations."""
        return Box(self.centre, self.radius + self.allowance(terms))


class Bounds:
    """Layer operations on `Box`es (Gowal et al., 2018)."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.plain = Folded(weights)

    def conv(self, x: Box, name: str, norm: str, features: int, size: int, stride: int = 1) -> Box:
        convolve = partial(conv, stride=stride, padding=conv_padding(size), direct=True)
        return self._affine(convolve, x, name)

    def depthwise(
        self, x: Box, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Box:
        return self._affine(partial(depthwise, stride=stride, padding=conv_padding(size)), x, name)

    def dense(self, x: Box, name: str, features: int) -> Box:
        flat = Box(flattened(x.centre), flattened(x.radius))
        return self._affine(jnp.matmul, flat, name)._replace(made_from=(flat, name))

    def _affine(self, apply: Callable[[Any, Any], Array], x: Box, name: str) -> Box:
        kernel, bias = self.weights[name]
        terms = kernel[..., 0].size
        radius = apply(x.widened(terms).radius, _size(kernel)) + _rounding(terms) * _size(bias)
        return Box(apply(x.centre, kernel) + bias, _unless_overflowing(radius))

    def relu(self, x: Box, cap: float | None = None) -> Box:
        if cap is None:
            return x.through(jax.nn.relu)
        # The model's own comparison would turn NaN into the cap.
        return x.through(lambda ends: jnp.minimum(jax.nn.relu(ends), cap))

    def add(self, x: Box, y: Box) -> Box:
        return Box(x.centre + y.centre, x.radius + y.radius).widened()

    def max_pool(self, x: Box, size: int, stride: int) -> Box:
        return x.through(partial(self.plain.max_pool, size=size, stride=stride))

    def average(self, x: Box) -> Box:
        positions = math.prod(x.centre.shape[:2])
        radius = self.plain.average(x.widened(positions).radius)
        return Box(self.plain.average(x.centre), _unless_overflowing(radius))


def _normalized_ball(spec: ModelSpec, images: Float[Array, "n h w c"], epsilon: Any) -> Box:
    """The first layer's inputs, for every image in [0, 1] within `epsilon`.

    Subtracting the mean cancels, so the allowance is absolute. On the pixels' scale, rounding
    a pixel, epsilon and an end costs 6 u. Normalising costs 7 u (1 + |mean|), here and in the
    model, with the rounding of both constants and a division that is 2 ulps off.
    """
    allowance = 32 * _UNIT * (1 + max(map(abs, spec.inputs.mean)))
    low = (images - epsilon).clip(0, 1) - allowance
    high = (images + epsilon).clip(0, 1) + allowance
    return Box.between(spec.maps(low), spec.maps(high))


def worst_logits(
    model: FoldedModel, images: Float[Array, "n h w c"], labels: Int[Array, " n"], epsilon: Any
) -> Float[Array, "n classes"]:
    """Upper bounds on each logit minus the true one, if no pixel moves by more than `epsilon`.

    The last layer is bounded together with that difference, which is tighter. Its rounding does
    not cancel in the difference, as each logit is rounded alone.
    """
    logits: Any = model.spec.run(
        Bounds(model.weights), _normalized_ball(model.spec, images, epsilon)
    )
    features, name = logits.made_from
    kernel, bias = model.weights[name]
    terms = len(kernel)

    def of_label(values: Array) -> Array:
        return jnp.take_along_axis(values, labels[:, None], 1)

    differences = jnp.abs(kernel - kernel.T[labels][:, :, None])
    spread = (features.radius[:, :, None] * differences).sum(1)
    rounding = features.allowance(terms) @ _size(kernel) + _rounding(terms) * _size(bias)
    rounding = _unless_overflowing(rounding)
    worst = logits.centre - of_label(logits.centre) + spread + rounding + of_label(rounding)
    return jnp.where(jnp.arange(len(bias)) == labels[:, None], 0, worst)
