"""MobileNetV2 (Sandler et al., 2018), without dropout."""

from typing import NamedTuple

from patch3d.models.networks.layers import Layers

_STEM_FEATURES = 32
_HEAD_FEATURES = 1280
_EXPANSION = 6  # A block works on this many times more channels than it takes.
_CAP = 6.0  # Of every rectifier.


class Stage(NamedTuple):
    """A run of `depth` blocks, of which only the first has the `stride`."""

    features: int
    depth: int
    stride: int


MOBILENET_STAGES = (
    Stage(features=16, depth=1, stride=1),
    Stage(features=24, depth=2, stride=2),
    Stage(features=32, depth=3, stride=2),
    Stage(features=64, depth=4, stride=2),
    Stage(features=96, depth=3, stride=1),
    Stage(features=160, depth=3, stride=2),
    Stage(features=320, depth=1, stride=1),
)


def mobilenet_v2[T](layers: Layers[T], x: T, num_classes: int) -> T:
    """Blocks that widen the maps, filter each channel alone, and narrow the maps again."""
    channels = _STEM_FEATURES
    x = layers.conv(x, "features.0.0", "features.0.1", channels, size=3, stride=2)
    x = layers.relu(x, _CAP)
    blocks = [(stage, block) for stage in MOBILENET_STAGES for block in range(stage.depth)]
    for index, (stage, block) in enumerate(blocks, start=1):
        stride = stage.stride if block == 0 else 1
        branch = _branch(layers, x, index, channels, stage.features, stride)
        x = branch if block == 0 else layers.add(branch, x)
        channels = stage.features
    x = layers.conv(x, "features.18.0", "features.18.1", _HEAD_FEATURES, size=1)
    x = layers.relu(x, _CAP)
    return layers.dense(layers.average(x), "classifier.1", num_classes)


def _branch[T](layers: Layers[T], x: T, index: int, channels: int, features: int, stride: int) -> T:
    name = f"features.{index}.conv"
    part = 0  # torchvision numbers the parts of a block.
    if index > 1:  # The first block does not widen.
        channels *= _EXPANSION
        x = layers.relu(layers.conv(x, f"{name}.0.0", f"{name}.0.1", channels, size=1), _CAP)
        part = 1
    x = layers.depthwise(x, f"{name}.{part}.0", f"{name}.{part}.1", channels, 3, stride)
    x = layers.relu(x, _CAP)
    return layers.conv(x, f"{name}.{part + 1}", f"{name}.{part + 2}", features, size=1)
