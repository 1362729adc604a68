"""ResNet v1.5 (He et al., 2016) with the ImageNet stem."""

import dataclasses

from patch3d.models.networks.layers import Layers

_STEM_FEATURES = 64
_EXPANSION = 4  # A bottleneck works on this many times fewer channels than it returns.


@dataclasses.dataclass(frozen=True)
class ResNet:
    """An `Architecture` of four stages, each of which has twice the channels of the one before.

    Attributes:
        depths: The number of blocks in each stage.
        bottleneck: Each block has three convolutions, and not two.
    """

    depths: tuple[int, ...]
    bottleneck: bool

    @property
    def widths(self) -> list[int]:
        """The channels that each stage returns."""
        first = _STEM_FEATURES * (_EXPANSION if self.bottleneck else 1)
        return [first * 2**stage for stage in range(len(self.depths))]

    def __call__[T](self, layers: Layers[T], x: T, num_classes: int) -> T:
        branch = _bottleneck if self.bottleneck else _basic
        channels = _STEM_FEATURES
        x = layers.conv(x, "conv1", "bn1", channels, size=7, stride=2)
        # Pooling before the rectifier gives the same, and leaves it a quarter of the values.
        x = layers.relu(layers.max_pool(x, size=3, stride=2))
        for stage, (depth, features) in enumerate(zip(self.depths, self.widths, strict=True)):
            for block in range(depth):
                name = f"layer{stage + 1}.{block}"
                stride = 2 if stage > 0 and block == 0 else 1
                residual = branch(layers, x, name, features, stride)
                if features != channels:
                    shortcut = f"{name}.downsample"
                    x = layers.conv(x, f"{shortcut}.0", f"{shortcut}.1", features, 1, stride)
                x = layers.relu(layers.add(residual, x))
                channels = features
        return layers.dense(layers.average(x), "fc", num_classes)


def _basic[T](layers: Layers[T], x: T, name: str, features: int, stride: int) -> T:
    x = layers.relu(layers.conv(x, f"{name}.conv1", f"{name}.bn1", features, 3, stride))
    return layers.conv(x, f"{name}.conv2", f"{name}.bn2", features, 3)


def _bottleneck[T](layers: Layers[T], x: T, name: str, features: int, stride: int) -> T:
    narrow = features // _EXPANSION
    x = layers.relu(layers.conv(x, f"{name}.conv1", f"{name}.bn1", narrow, 1))
    x = layers.relu(layers.conv(x, f"{name}.conv2", f"{name}.bn2", narrow, 3, stride))
    return layers.conv(x, f"{name}.conv3", f"{name}.bn3", features, 1)


RESNETS = {
    "resnet18": ResNet((2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet((3, 4, 6, 3), bottleneck=False),
    "resnet50": ResNet((3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet((3, 4, 23, 3), bottleneck=True),
    "resnet152": ResNet((3, 8, 36, 3), bottleneck=True),
}
