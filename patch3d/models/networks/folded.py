"""Inference with each batch norm folded into its convolution."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.maps import flattened
from patch3d.core.kernels.pool import max_pool
from patch3d.models.networks.layers import Architecture, conv_padding, pool_padding

NORM_EPSILON = 1e-5

Variables = Mapping[str, Any]
"""Flax's `params` and `batch_stats` collections, each keyed by layer name."""

Weights = dict[str, tuple[Array, Array]]
"""Each layer's kernel and bias."""


class Folded:
    """Layer operations on whole feature maps."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    def conv(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        kernel, bias = self.weights[name]
        return conv(x, kernel, stride, conv_padding(size)) + bias

    def depthwise(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        kernel, bias = self.weights[name]
        return depthwise(x, kernel, stride, conv_padding(size)) + bias

    def relu(self, x: Array, cap: float | None = None) -> Array:
        return jax.nn.relu(x) if cap is None else jnp.where(x < cap, jax.nn.relu(x), cap)

    def add(self, x: Array, y: Array) -> Array:
        return x + y

    def max_pool(self, x: Array, size: int, stride: int) -> Array:
        return max_pool(x, size, stride, pool_padding(size))

    def average(self, x: Array) -> Array:
        return x.mean((0, 1))

    def dense(self, x: Array, name: str, features: int) -> Array:
        kernel, bias = self.weights[name]
        return flattened(x) @ kernel + bias


class _WeightCollector:
    """Layer operations that compute no maps, and collect the folded weights."""

    def __init__(self, variables: Variables) -> None:
        self.params = variables["params"]
        self.statistics = variables["batch_stats"]
        self.weights: Weights = {}

    def conv(
        self, x: None, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> None:
        affine = self.params[norm]
        statistics = self.statistics[norm]
        gain = affine["scale"] / jnp.sqrt(statistics["var"] + NORM_EPSILON)
        bias = affine["bias"] - statistics["mean"] * gain
        self.weights[name] = (self.params[name]["kernel"] * gain, bias)

    def dense(self, x: None, name: str, features: int) -> None:
        self.weights[name] = (self.params[name]["kernel"], self.params[name]["bias"])

    def _weightless(self, *args: Any, **kwargs: Any) -> None:
        return None

    depthwise = conv
    relu = add = max_pool = average = _weightless


@jax.jit(static_argnums=(0, 2))
def fold(architecture: Architecture, variables: Variables, num_classes: int) -> Weights:
    """Merges the running statistics into the kernels, for `Folded` and `Windowed`."""
    collector = _WeightCollector(variables)
    architecture(collector, None, num_classes)
    return collector.weights
