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
from patch3d.models.networks.architectures import MOBILENET_STAGES, RESNETS
from patch3d.models.networks.folded import Variables
from patch3d.models.networks.network import ModelSpec
from patch3d.models.tensor_files import Tensors

WEIGHTS, CONFIG = "model.safetensors", "config.json"
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_FROM_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}
_VGG_FLATTENED = "classifier.0.weight"  # PyTorch flattens channels first, and we last.


def with_torchvision_names(tensors: Tensors) -> Tensors:
    """timm names MobileNetV2's layers and VGG's head in its own way."""
    layers = {
        "pre_logits.fc1": "classifier.0",
        "pre_logits.fc2": "classifier.3",
        "head.fc": "classifier.6",
    }
    if "conv_stem.weight" in tensors:
        layers = {"conv_stem": "features.0.0", "bn1": "features.0.1", "classifier": "classifier.1"}
        layers |= {"conv_head": "features.18.0", "bn2": "features.18.1"}
        blocks = [(s, b) for s, (_, depth, _) in enumerate(MOBILENET_STAGES) for b in range(depth)]
        for index, (stage, block) in enumerate(blocks, start=1):
            theirs = "conv_pw bn1 conv_dw bn2 conv_pwl bn3" if stage else "conv_dw bn1 conv_pw bn2"
            ours = "0.0 0.1 1.0 1.1 2 3" if stage else "0.0 0.1 1 2"
            for old, new in zip(theirs.split(), ours.split(), strict=True):
                layers[f"blocks.{stage}.{block}.{old}"] = f"features.{index}.conv.{new}"
    renamed = {}
    for name, value in tensors.items():
        layer, dot, part = name.rpartition(".")
        flat = layer.startswith("pre_logits") and value.ndim == 4
        renamed[layers.get(layer, layer) + dot + part] = (
            value.reshape(len(value), -1) if flat else value
        )
    return renamed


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
    kind = ("layer1.0.conv3.weight" in tensors, blocks)
    names = [name for name, (wide, depths) in RESNETS.items() if (wide, sum(depths)) == kind]
    return (names[0], len(tensors["fc.weight"])) if names else None


def to_variables(tensors: Tensors, spec: ModelSpec, file: Path) -> Variables:
    from patch3d.models.networks.trainable import initialize

    tensors = {
        n: t.astype(np.float32, copy=False) for n, t in tensors.items() if "num_batches" not in n
    }
    misfit = f"{file} does not fit {spec.architecture} with {len(spec.inputs.class_names)} classes"
    for name in list(tensors) if spec.architecture == "vgg16_bn" else ():
        # A bias before a batch norm only shifts the mean that the norm takes away.
        if (conv := re.fullmatch(r"features\.(\d+)\.bias", name)) and (
            mean := f"features.{int(conv[1]) + 1}.running_mean"
        ) in tensors:
            tensors[mean] = tensors[mean] - tensors.pop(name)

    def convert(path: tuple[Any, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name, axes = _torch_name(path), _FROM_TORCH_AXES[expected.ndim]
        if name not in tensors:
            raise InputError(f"{misfit}: {name} is missing")
        value, shape = tensors.pop(name), tuple(expected.shape[axis] for axis in np.argsort(axes))
        if value.shape != shape:
            raise InputError(f"{misfit}: {name} has shape {value.shape}, not {shape}")
        if not np.isfinite(value).all():
            raise InputError(f"{file} is damaged: {name} is not finite")
        if name == _VGG_FLATTENED:
            value = value.reshape(len(value), 512, -1).swapaxes(1, 2).reshape(shape)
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
        value = np.asarray(leaf).transpose(np.argsort(_FROM_TORCH_AXES[leaf.ndim]))
        if name == _VGG_FLATTENED:
            value = value.reshape(len(value), -1, 512).swapaxes(1, 2).reshape(value.shape)
        tensors[name] = np.ascontiguousarray(value)
    folder.mkdir(parents=True, exist_ok=True)
    write_bytes(folder / WEIGHTS, safetensors.numpy.save(tensors))
    write_text(folder / CONFIG, json.dumps(spec.inputs.config(spec.architecture), indent=2))


def _torch_name(path: tuple[Any, ...]) -> str:
    _, layer, leaf = path
    return f"{layer.key}.{_TORCH_NAMES[leaf.key]}"
