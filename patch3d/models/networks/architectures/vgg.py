"""VGG-16 (Simonyan and Zisserman, 2015) with batch norm, and without dropout."""

from patch3d.models.networks.layers import Layers

VGG_LAST_FEATURES = 512
_STAGES = [(64, 2), (128, 2), (256, 3), (512, 3), (VGG_LAST_FEATURES, 3)]


def vgg16[T](layers: Layers[T], x: T, num_classes: int) -> T:
    """Five stages of convolutions, each ending in a pooling, and then three dense layers."""
    index = 0  # torchvision numbers every convolution, norm, rectifier and pooling.
    for features, depth in _STAGES:
        for _ in range(depth):
            x = layers.conv(x, f"features.{index}", f"features.{index + 1}", features, size=3)
            x = layers.relu(x)
            index += 3
        x = layers.max_pool(x, size=2, stride=2)
        index += 1
    for name in ("classifier.0", "classifier.3"):
        x = layers.relu(layers.dense(x, name, 4096))
    return layers.dense(x, "classifier.6", num_classes)
