"""The architectures as Flax Linen modules, for training."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from patch3d.models.conv import conv
from patch3d.models.folded import NORM_EPSILON, Folded, Variables
from patch3d.models.network import ModelSpec


class _Conv(nn.Module):
    features: int
    size: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        he_fan_out = nn.initializers.variance_scaling(2.0, "fan_out", "normal")  # torchvision's
        shape = (self.size, self.size, x.shape[-1], self.features)
        return conv(x, self.param("kernel", he_fan_out, shape), self.stride, self.size // 2)


class _Trainable(Folded):
    """Layer operations that declare their own variables."""

    def __init__(self, training: bool) -> None:
        super().__init__({})
        self.training = training

    def conv(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        x = _Conv(features, size, stride, name=name)(x)
        return nn.BatchNorm(not self.training, momentum=0.9, epsilon=NORM_EPSILON, name=norm)(x)

    def dense(self, x: Array, name: str, features: int) -> Array:
        return nn.Dense(features, name=name)(x.reshape(len(x), -1))


class Trainable(nn.Module):
    """Maps images in [0, 1] to logits; `training` normalises by the batch's statistics."""

    spec: ModelSpec

    @nn.compact
    def __call__(self, images: Array, training: bool) -> Array:
        return self.spec.run(_Trainable(training), self.spec.normalize(images))


@jax.jit(static_argnums=1)
def initialize(key: PRNGKeyArray, spec: ModelSpec) -> Variables:
    """Fresh variables for training from scratch."""
    return Trainable(spec).init(key, jnp.zeros((1, *spec.preprocessing.size, 3)), False)
