"""The architectures as Flax Linen modules, for training."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.maps import flattened
from patch3d.core.sharding import shard
from patch3d.models.networks.folded import NORM_EPSILON, Folded, Variables
from patch3d.models.networks.layers import conv_padding
from patch3d.models.networks.network import ModelSpec

_MOMENTUM = 0.9


class _Conv(nn.Module):
    features: int
    size: int
    stride: int
    per_channel: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        he_fan_out = nn.initializers.variance_scaling(2.0, "fan_out", "normal")  # torchvision's
        apply = depthwise if self.per_channel else conv
        inputs = 1 if self.per_channel else x.shape[-1]
        kernel = self.param("kernel", he_fan_out, (self.size, self.size, inputs, self.features))
        return apply(x, kernel, self.stride, conv_padding(self.size))


class _Trainable(Folded):
    """Layer operations that declare their own variables."""

    def __init__(self, training: bool) -> None:
        super().__init__({})
        self.training = training

    def conv(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        layer = _Conv(features, size, stride, per_channel=False, name=name)
        return self._normalize(layer(x), norm)

    def depthwise(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        layer = _Conv(features, size, stride, per_channel=True, name=name)
        return self._normalize(layer(x), norm)

    def _normalize(self, x: Array, norm: str) -> Array:
        layer = nn.BatchNorm(
            use_running_average=not self.training,
            momentum=_MOMENTUM,
            epsilon=NORM_EPSILON,
            name=norm,
        )
        return layer(x)

    def dense(self, x: Array, name: str, features: int) -> Array:
        return nn.Dense(features, name=name)(flattened(x))


class Trainable(nn.Module):
    """Maps images in [0, 1] to logits; `training` normalises by the batch's statistics."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, images: Array, training: bool) -> Array:
        maps = self.spec.maps(shard(images) if training else images)
        return self.spec.run(_Trainable(training), maps)


def batch_statistics(
    spec: ModelSpec, variables: Variables, images: Array
) -> tuple[Array, Any, Any]:
    """A training pass's logits, the batch's own statistics, and the new running ones."""
    old = variables["batch_stats"]
    blank = {**variables, "batch_stats": jax.tree.map(jnp.zeros_like, old)}
    logits, changed = Trainable(spec).apply(blank, images, True, mutable="batch_stats")
    added = changed["batch_stats"]  # From zero, the running average holds only the batch's share.
    of_batch = jax.tree.map(lambda share: share / (1 - _MOMENTUM), added)
    running = jax.tree.map(lambda before, share: _MOMENTUM * before + share, old, added)
    return logits, of_batch, running


@jax.jit(static_argnums=1)
def initialize(key: PRNGKeyArray, spec: ModelSpec) -> Variables:
    """Fresh variables for training from scratch."""
    preprocessing = spec.inputs.preprocessing
    blank = jnp.zeros((1, *preprocessing.size, preprocessing.channels))
    return Trainable(spec).init(key, blank, False)
