"""A network that is small enough to train adversarially on a CPU."""

from patch3d.models.networks.layers import Layers


def small_cnn[T](layers: Layers[T], x: T, num_classes: int) -> T:
    """Three strided convolutions and a hidden layer."""
    x = layers.relu(layers.conv(x, "conv1", "bn1", features=32, size=7, stride=4))
    x = layers.relu(layers.conv(x, "conv2", "bn2", features=64, size=3, stride=2))
    x = layers.relu(layers.conv(x, "conv3", "bn3", features=128, size=3, stride=2))
    x = layers.relu(layers.dense(x, "hidden", features=128))
    return layers.dense(x, "fc", num_classes)
