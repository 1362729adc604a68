"""Each architecture, written once over a few layer operations.

Layer names are torchvision's, so its weights load without a table of renames.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Layers(Protocol[T]):
    """The operations that an architecture may use on its feature maps `T`."""

    def conv(self, x: T, name: str, norm: str, features: int, size: int, stride: int = 1) -> T:
        """Convolution `name`, padded by `conv_padding`, then batch norm `norm`."""

    def depthwise(self, x: T, name: str, norm: str, features: int, size: int, stride: int = 1) -> T:
        """As `conv`, but each of the `features` channels has a filter of its own."""

    def relu(self, x: T, cap: float | None = None) -> T:
        """The rectifier, with an upper limit if given."""

    def add(self, x: T, y: T) -> T:
        """The sum of a residual branch `x` and its shortcut `y`."""

    def max_pool(self, x: T, size: int, stride: int) -> T:
        """Max pooling, padded by `pool_padding`."""

    def average(self, x: T) -> T:
        """The mean over all positions."""

    def dense(self, x: T, name: str, features: int) -> T:
        """An affine map of the flattened input."""


Architecture = Callable[[Layers[Any], Any, int], Any]


def conv_padding(size: int) -> int:
    """The zeros that `conv` and `depthwise` add on each side. An even kernel enlarges the map."""
    return size // 2


def pool_padding(size: int) -> int:
    """The positions that `max_pool` adds on each side, which never win."""
    return (size - 1) // 2


# Whether the blocks are bottlenecks, and how many each stage has.
RESNETS = {
    "resnet18": (False, (2, 2, 2, 2)),
    "resnet34": (False, (3, 4, 6, 3)),
    "resnet50": (True, (3, 4, 6, 3)),
    "resnet101": (True, (3, 4, 23, 3)),
    "resnet152": (True, (3, 8, 36, 3)),
}
# Each stage's features, blocks and first stride.
MOBILENET_STAGES = (
    (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
)  # fmt: skip


def _basic(layers: Layers[T], x: T, name: str, features: int, stride: int) -> T:
    x = layers.relu(layers.conv(x, f"{name}.conv1", f"{name}.bn1", features, 3, stride))
    return layers.conv(x, f"{name}.conv2", f"{name}.bn2", features, 3)


def _bottleneck(layers: Layers[T], x: T, name: str, features: int, stride: int) -> T:
    x = layers.relu(layers.conv(x, f"{name}.conv1", f"{name}.bn1", features // 4, 1))
    x = layers.relu(layers.conv(x, f"{name}.conv2", f"{name}.bn2", features // 4, 3, stride))
    return layers.conv(x, f"{name}.conv3", f"{name}.bn3", features, 1)


def resnet(
    layers: Layers[T],
    x: T,
    num_classes: int,
    *,
    branch: Callable[[Layers[T], T, str, int, int], T],
    depths: tuple[int, ...],
    width: int,
) -> T:
    """ResNet v1.5 (He et al., 2016) with the ImageNet stem."""
    channels = 64
    # Pooling before the rectifier gives the same, and leaves it a quarter of the values.
    x = layers.relu(layers.max_pool(layers.conv(x, "conv1", "bn1", channels, 7, 2), 3, 2))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, features = f"layer{stage + 1}.{block}", width * 2**stage
            stride = 2 if stage > 0 and block == 0 else 1
            residual = branch(layers, x, name, features, stride)
            if features != channels:
                shortcut = f"{name}.downsample"
                x = layers.conv(x, f"{shortcut}.0", f"{shortcut}.1", features, 1, stride)
            x, channels = layers.relu(layers.add(residual, x)), features
    return layers.dense(layers.average(x), "fc", num_classes)


def mobilenet_v2(layers: Layers[T], x: T, num_classes: int) -> T:
    """MobileNetV2 (Sandler et al., 2018), without dropout."""

    def unit(operation: Any, x: T, name: str, *shape: int) -> T:
        return layers.relu(operation(x, f"{name}.0", f"{name}.1", *shape), 6.0)

    x, channels, index = unit(layers.conv, x, "features.0", 32, 3, 2), 32, 0
    for features, depth, first_stride in MOBILENET_STAGES:
        for block in range(depth):
            index, stride = index + 1, first_stride if block == 0 else 1
            name, expands = f"features.{index}.conv", int(index > 1)
            hidden = channels * (6 if expands else 1)
            y = unit(layers.conv, x, f"{name}.0", hidden, 1) if expands else x
            y = unit(layers.depthwise, y, f"{name}.{expands}", hidden, 3, stride)
            y = layers.conv(y, f"{name}.{expands + 1}", f"{name}.{expands + 2}", features, 1)
            x, channels = layers.add(y, x) if block else y, features
    x = unit(layers.conv, x, "features.18", 1280, 1)
    return layers.dense(layers.average(x), "classifier.1", num_classes)


def vgg16(layers: Layers[T], x: T, num_classes: int) -> T:
    """VGG-16 (Simonyan and Zisserman, 2015) with batch norm, and without dropout."""
    index = 0
    for features, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            x = layers.conv(x, f"features.{index}", f"features.{index + 1}", features, 3)
            x, index = layers.relu(x), index + 3
        x, index = layers.max_pool(x, 2, 2), index + 1
    for name in ("classifier.0", "classifier.3"):
        x = layers.relu(layers.dense(x, name, 4096))
    return layers.dense(x, "classifier.6", num_classes)


def small_cnn(layers: Layers[T], x: T, num_classes: int) -> T:
    """Three strided convolutions and a hidden layer: trains adversarially on a CPU."""
    for index, shape in enumerate([(32, 7, 4), (64, 3, 2), (128, 3, 2)], start=1):
        x = layers.relu(layers.conv(x, f"conv{index}", f"bn{index}", *shape))
    return layers.dense(layers.relu(layers.dense(x, "hidden", 128)), "fc", num_classes)


ARCHITECTURES: dict[str, Architecture] = {
    **{
        name: partial(
            resnet, branch=_bottleneck if wide else _basic, depths=depths, width=256 if wide else 64
        )
        for name, (wide, depths) in RESNETS.items()
    },
    "mobilenet_v2": mobilenet_v2,
    "vgg16_bn": vgg16,
    "small_cnn": small_cnn,
}
