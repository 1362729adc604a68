"""Hugging Face transformers' configurations, and building its image classifiers."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.errors import InputError, one_line
from patch3d.core.extras import optional
from patch3d.core.names import plain_name
from patch3d.models.adapters.image_processors import stated_by_processor
from patch3d.models.description import default_names
from patch3d.models.hub import PROCESSOR_CONFIG, processor_folder
from patch3d.models.networks.architectures.resnet import RESNETS
from patch3d.models.partial_descriptions import SelfDescription, UserDescription
from patch3d.models.tensor_files import Tensors

_IMAGENET_AGREEMENT = 0.95  # Lists of its labels spell a few in their own ways.
_RESNET_LAYERS = [
    (r"resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"resnet\.embedder\.embedder\.normalization", "bn1"),
    (r"classifier\.1", "fc"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    *[(rf"resnet\.encoder\.stages\.{i}\.layers", f"layer{i + 1}") for i in range(4)],
    *[(rf"layer\.{i}\.convolution", f"conv{i + 1}") for i in range(3)],
    *[(rf"layer\.{i}\.normalization", f"bn{i + 1}") for i in range(3)],
]


def stated_by_config(
    config: Mapping[str, Any], file: Path, given: UserDescription
) -> SelfDescription:
    """What a `config.json`, and the image processor's file beside it, say."""
    try:
        names = _class_names(config.get("id2label") or {})
    except (AttributeError, KeyError, ValueError):
        raise InputError(f"{file} has a damaged id2label; it must name classes 0, 1, ...") from None
    return _stated(config, names, file.parent, given)


def stated_by_module(module: Any, given: UserDescription) -> SelfDescription:
    """The image processor is that of the folder or repository that the module came from."""
    config = module.config.to_dict()
    folder = processor_folder(module.config.name_or_path)
    return _stated(config, _class_names(module.config.id2label), folder, given)


def _stated(
    config: Mapping[str, Any], names: tuple[str, ...], folder: Path | None, given: UserDescription
) -> SelfDescription:
    channels = config.get("num_channels", 3)
    if folder is not None and (folder / PROCESSOR_CONFIG).is_file():
        stated = stated_by_processor(folder, config["model_type"], channels, given)
    elif isinstance(config.get("image_size"), int):
        stated = SelfDescription({"input_size": config["image_size"]})
    else:
        stated = SelfDescription()
    return SelfDescription({**stated.values, "channels": channels}, names, stated.bgr)


def _class_names(id2label: Mapping[Any, Any]) -> tuple[str, ...]:
    by_index = {int(index): str(label) for index, label in id2label.items()}
    names = tuple(by_index[index] for index in range(len(by_index)))
    unnamed = all(name == f"LABEL_{index}" for index, name in enumerate(names))
    return default_names(len(names)) if unnamed else _with_wordnet_ids(names)


def _with_wordnet_ids(names: tuple[str, ...]) -> tuple[str, ...]:
    """ImageNet's labels, in its order, gain the ids by which its photos' folders are named."""
    imagenet = [name.split(", ") for name in default_names(1000)]
    if len(names) != len(imagenet):
        return names
    pairs = list(zip(names, imagenet, strict=True))
    matches = [plain_name(name.split(",")[0]) in map(plain_name, ours) for name, ours in pairs]
    if np.mean(matches) < _IMAGENET_AGREEMENT:
        return names
    return tuple(f"{name}, {ours[-1]}" for name, ours in pairs)


def built_in_architecture(config: Mapping[str, Any]) -> str | None:
    """Our name for a ResNet that is laid out as torchvision's are."""
    plain = {
        "embedding_size": 64,
        "hidden_act": "relu",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
    }
    if config["model_type"] != "resnet" or any(config.get(k, v) != v for k, v in plain.items()):
        return None
    layout = [config.get(key) for key in ("layer_type", "depths", "hidden_sizes")]
    for name, resnet in RESNETS.items():
        layer_type = "bottleneck" if resnet.bottleneck else "basic"
        if layout == [layer_type, list(resnet.depths), resnet.widths]:
            return name
    return None


def with_torchvision_names(tensors: Tensors) -> Tensors:
    """For a model that `built_in_architecture` names."""
    renamed = {}
    for name, value in tensors.items():
        for theirs, ours in _RESNET_LAYERS:
            name = re.sub(theirs, ours, name)
        renamed[name] = value
    return renamed


def build(config: Mapping[str, Any], tensors: Tensors, file: Path) -> Any:
    """Builds one of transformers' own classifiers, so that the config can name no other code."""
    kind = config["model_type"]
    transformers = optional("transformers", "torch", f"the model type {kind}")
    torch = optional("torch", "torch", f"the model type {kind}")
    classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if (
        kind not in transformers.CONFIG_MAPPING
        or transformers.CONFIG_MAPPING[kind] not in classifiers
    ):
        raise InputError(
            f"{file} is a {kind!r} model, which is none of transformers' image classifiers, and "
            "its own code is never run; build the module yourself and give python:module:function"
        )
    if config.get("quantization_config"):
        raise InputError(f"{file} is quantised; give the model's float weights, or an ONNX file")
    config_class = transformers.CONFIG_MAPPING[kind]
    weights = {name: torch.tensor(t.astype(np.float32)) for name, t in tensors.items()}
    try:
        with _quiet(transformers.logging):
            module, report = _named_class(classifiers[config_class], config).from_pretrained(
                None,
                config=config_class.from_dict(_without_code(config)),
                state_dict=weights,
                dtype=torch.float32,
                output_loading_info=True,
            )
    except Exception as error:  # The config's values may be anything.
        raise InputError(f"{file} does not fit its config ({one_line(error)})") from None
    if report["missing_keys"]:
        raise InputError(
            f"{file} has no {min(report['missing_keys'])}; give a model that was trained to "
            "classify images"
        )
    return module


def _named_class(classes: Any, config: Mapping[str, Any]) -> Any:
    """Some types of model have several classifiers, such as one with a teacher's head."""
    classes = classes if isinstance(classes, tuple | list) else [classes]
    names = config.get("architectures") or []
    return next((kind for kind in classes if kind.__name__ in names), classes[0])


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Without transformers' progress bar, and its table of what our error says in a line."""
    verbosity = logging.get_verbosity()
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


def _without_code(value: Any) -> Any:
    """A config without the entries that can make transformers fetch code, such as kernels."""
    if not isinstance(value, Mapping):
        return value
    return {
        key: _without_code(item)
        for key, item in value.items()
        if not re.search(r"^_|implementation|auto_map|kernel_config|use_kernels", key)
    }
