"""The built-in architectures, with one file for each family.

To add one, write a function over `Layers` in a new file, and name it in `ARCHITECTURES`.
Layer names are torchvision's, so that its weights load without a table of renames.
"""

from patch3d.models.networks.architectures.mobilenet import mobilenet_v2
from patch3d.models.networks.architectures.resnet import RESNETS
from patch3d.models.networks.architectures.small_cnn import small_cnn
from patch3d.models.networks.architectures.vgg import vgg16
from patch3d.models.networks.layers import Architecture

ARCHITECTURES: dict[str, Architecture] = {
    **RESNETS,
    "mobilenet_v2": mobilenet_v2,
    "vgg16_bn": vgg16,
    "small_cnn": small_cnn,
}
"""The architectures by their names in `--architecture` and in a saved model's config."""
