"""The built-in architectures' variables, to and from files with PyTorch's names and layouts."""

import json
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from patch3d.core.errors import InputError
from patch3d.data.files import write_bytes, write_text
from patch3d.models.networks.architectures.mobilenet import MOBILENET_STAGES
from patch3d.models.networks.architectures.resnet import RESNETS
from patch3d.models.networks.architectures.vgg import VGG_LAST_FEATURES
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.models.tensor_files import Tensors

WEIGHTS = "model.safetensors"
CONFIG = "config.json"
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_FROM_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}  # By the number of axes.
_VGG_FLATTENED = "classifier.0.weight"  # PyTorch flattens channels first, and we last.
_TIMM_VGG_LAYERS = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


def with_torchvision_names(tensors: Tensors) -> Tensors:
    """timm names MobileNetV2's layers and VGG's head in its own way."""
    layers = _timm_mobilenet_layers() if "conv_stem.weight" in tensors else _TIMM_VGG_LAYERS
    renamed = {}
    for name, value in tensors.items():
        layer, dot, part = name.rpartition(".")
        if layer.startswith("pre_logits") and value.ndim == 4:  # Dense layers, as convolutions.
            value = value.reshape(len(value), -1)
        renamed[layers.get(layer, layer) + dot + part] = value
    return renamed


def _timm_mobilenet_layers() -> dict[str, str]:
    """torchvision's name for each of timm's."""
    layers = {
        "conv_stem": "features.0.0",
        "bn1": "features.0.1",
        "conv_head": "features.18.0",
        "bn2": "features.18.1",
        "classifier": "classifier.1",
    }
    first_parts = {"conv_dw": "0.0", "bn1": "0.1", "conv_pw": "1", "bn2": "2"}
    later_parts = {"conv_pw": "0.0", "bn1": "0.1", "conv_dw": "1.0", "bn2": "1.1"}
    later_parts |= {"conv_pwl": "2", "bn3": "3"}
    index = 0
    for number, stage in enumerate(MOBILENET_STAGES):
        for block in range(stage.depth):
            index += 1
            for theirs, ours in (later_parts if number > 0 else first_parts).items():
                layers[f"blocks.{number}.{block}.{theirs}"] = f"features.{index}.conv.{ours}"
    return layers


def recognize(tensors: Tensors) -> tuple[str, int] | None:
    """The built-in architecture that these names suggest, and its number of classes."""
    for head, name in [
        ("classifier.1.weight", "mobilenet_v2"),
        ("classifier.6.weight", "vgg16_bn"),
    ]:
        if head in tensors:
            return name, len(tensors[head])
    if not {"fc.weight", "layer1.0.conv1.weight"} <= tensors.keys():
        return None
    blocks = sum(bool(re.fullmatch(r"layer\d\.\d+\.conv1\.weight", name)) for name in tensors)
    bottleneck = "layer1.0.conv3.weight" in tensors
    for name, resnet in RESNETS.items():
        if resnet.bottleneck == bottleneck and sum(resnet.depths) == blocks:
            return name, len(tensors["fc.weight"])
    return None


def _without_vgg_biases(tensors: Tensors) -> Tensors:
    """A bias before a batch norm only shifts the mean that the norm takes away."""
    tensors = dict(tensors)
    for name in list(tensors):
        if bias := re.fullmatch(r"features\.(\d+)\.bias", name):
            mean = f"features.{int(bias[1]) + 1}.running_mean"
            if mean in tensors:
                tensors[mean] = tensors[mean] - tensors.pop(name)
    return tensors


def to_variables(tensors: Tensors, spec: ModelSpec, file: Path) -> Variables:
    """Flax's variables from tensors with torchvision's names. Errors name `file`."""
    from patch3d.models.networks.trainable import initialize  # Keeps Flax out of `import patch3d`.

    tensors = {
        name: value.astype(np.float32, copy=False)
        for name, value in tensors.items()
        if "num_batches" not in name
    }
    if spec.architecture == "vgg16_bn":
        tensors = _without_vgg_biases(tensors)
    misfit = f"{file} does not fit {spec.architecture} with {len(spec.inputs.class_names)} classes"

    def convert(path: tuple[Any, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name = _torch_name(path)
        axes = _FROM_TORCH_AXES[expected.ndim]
        if name not in tensors:
            raise InputError(f"{misfit}: {name} is missing")
        value = tensors.pop(name)
        shape = tuple(expected.shape[axis] for axis in np.argsort(axes))
        if value.shape != shape:
            raise InputError(f"{misfit}: {name} has shape {value.shape}, not {shape}")
        if not np.isfinite(value).all():
            raise InputError(f"{file} is damaged: {name} is not finite")
        if name == _VGG_FLATTENED:
            value = value.reshape(len(value), VGG_LAST_FEATURES, -1).swapaxes(1, 2).reshape(shape)
        return value.transpose(axes)

    variables = jax.tree.map_with_path(
        convert, jax.eval_shape(lambda: initialize(jax.random.key(0), spec))
    )
    if tensors:
        raise InputError(f"{misfit}: {min(tensors)} belongs to no layer")
    return variables


def save_model(folder: Path, spec: ModelSpec, variables: Variables) -> None:
    """Writes a folder that `load_classifier` reads."""
    tensors = {}
    for path, leaf in jax.tree.leaves_with_path(variables):
        name = _torch_name(path)
        value = np.asarray(leaf).transpose(np.argsort(_FROM_TORCH_AXES[leaf.ndim]).tolist())
        if name == _VGG_FLATTENED:
            by_position = value.reshape(len(value), -1, VGG_LAST_FEATURES)
            value = by_position.swapaxes(1, 2).reshape(value.shape)
        tensors[name] = np.ascontiguousarray(value)
    folder.mkdir(parents=True, exist_ok=True)
    write_bytes(folder / WEIGHTS, safetensors.numpy.save(tensors))
    write_text(folder / CONFIG, json.dumps(spec.inputs.config(spec.architecture), indent=2))


def _torch_name(path: tuple[Any, ...]) -> str:
    _, layer, leaf = path
    return f"{layer.key}.{_TORCH_NAMES[leaf.key]}"
