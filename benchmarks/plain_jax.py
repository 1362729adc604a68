"""A ResNet as a user would write it in JAX: channels-last, with XLA's own operations."""

import flax.linen as nn
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d import Classifier
from patch3d.models.networks.folded import Folded
from patch3d.models.networks.layers import conv_padding, pool_padding
from patch3d.models.networks.network import FoldedModel, built_in


class _Plain(Folded):
    def conv(
        self, x: Array, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Array:
        kernel, bias = self.weights[name]
        y = lax.conv_general_dilated(
            x,
            kernel,
            window_strides=(stride, stride),
            padding=[(conv_padding(size),) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return y + bias

    def max_pool(self, x: Array, size: int, stride: int) -> Array:
        padding = pool_padding(size)
        return nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2)

    def average(self, x: Array) -> Array:
        return x.mean((1, 2))


def _logits(model: FoldedModel, images: Array) -> Array:
    return model.spec.run(_Plain(model.weights), model.spec.inputs.normalize(images))


def plain_function(network: Classifier) -> Classifier:
    """The same weights as a user's function, which gets no windowed inference."""
    function = Partial(_logits, built_in(network, "the benchmark"))
    return Classifier.from_function(function, network.num_classes)
