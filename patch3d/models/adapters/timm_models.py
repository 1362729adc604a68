"""timm's configurations, and building its architectures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patch3d.core.errors import InputError, one_line
from patch3d.core.extras import optional
from patch3d.models.description import default_names
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.partial_descriptions import SelfDescription
from patch3d.models.tensor_files import Tensors

_DEFAULT_ARGUMENTS = {"in_chans": 3, "global_pool": "avg"}
_MAX_CLASSES = 10**6
_OUR_NAMES = {"mobilenetv2_100": "mobilenet_v2"}


def stated_by_config(config: Mapping[str, Any], file: Path, tensors: Tensors) -> SelfDescription:
    """What a `config.json` says. The weights' own head, if any, decides the number of classes."""
    try:
        pretrained = config["pretrained_cfg"]
        classes = int(config["num_classes"])
        if classes > _MAX_CLASSES:
            raise ValueError(f"num_classes is {classes:,}, over the limit of {_MAX_CLASSES:,}")
        names = _class_names({**pretrained, **config}, classes)
        head = tensors.get(f"{pretrained.get('classifier')}.weight")
        if head is not None and len(head) != classes:
            names = default_names(len(head))
        stated = SelfDescription(_preprocessing(pretrained), names or default_names(classes))
        channels = config.get("model_args", {}).get("in_chans", pretrained["input_size"][0])
        first_layer = tensors.get(f"{pretrained.get('first_conv')}.weight")
        if first_layer is not None and first_layer.shape[1:2] == (1,):
            channels = 1
        return stated.updated(channels=channels)
    except KeyError as error:
        raise InputError(f"{file} has no {error}; it must be in timm's format") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not in timm's format ({one_line(error)})") from None


def stated_by_module(module: Any) -> SelfDescription:
    """The module's number of classes is not taken: assigning a new head leaves it as it was."""
    pretrained = module.pretrained_cfg
    if not pretrained:
        return SelfDescription()
    classes = pretrained.get("num_classes", 0)
    return SelfDescription(_preprocessing(pretrained), _class_names(pretrained, classes))


def _preprocessing(pretrained: Mapping[str, Any]) -> dict[str, Any]:
    _, height, width = pretrained["input_size"]
    return {
        "input_size": (height, width),
        "crop_fraction": float(pretrained["crop_pct"]),
        "interpolation": pretrained["interpolation"],
        "crop_mode": pretrained.get("crop_mode", "center"),
        "mean": pretrained["mean"],
        "std": pretrained["std"],
    }


def _class_names(config: Mapping[str, Any], classes: int) -> tuple[str, ...]:
    """Labels are a list, or a mapping from indices. A description joins its label as a synonym."""
    labels = config.get("label_names") or {}
    descriptions = {str(k): text for k, text in (config.get("label_descriptions") or {}).items()}
    if not labels and not descriptions:
        return ()
    if isinstance(labels, Mapping):
        by_index = {int(index): label for index, label in labels.items()}
        labels = [by_index.get(index, index) for index in range(classes)]
    names = []
    for index, label in enumerate(map(str, labels)):
        description = descriptions.get(label, label)
        if label == str(index):
            names.append(str(description))
        elif description == label or label.isdecimal():  # As a synonym it would read as an index.
            names.append(label)
        else:
            names.append(f"{description}, {label}")
    return tuple(names)


def built_in_architecture(config: Mapping[str, Any]) -> str | None:
    """Our name for the architecture, if it is built in and the config changes nothing in it."""
    name = str(config["architecture"])
    name = _OUR_NAMES.get(name, name)
    arguments = {**config.get("model_args", {}), "global_pool": config.get("global_pool", "avg")}
    is_plain = all(
        _DEFAULT_ARGUMENTS.get(key) == value or key.startswith(("num_classes", "drop_"))
        for key, value in arguments.items()
    )
    return name if name in ARCHITECTURES and is_plain else None


def build(config: Mapping[str, Any], tensors: Tensors, stated: SelfDescription, file: Path) -> Any:
    """Builds an architecture of timm's own list, so that the config can name no other code."""
    name = config["architecture"]
    purpose = f"the architecture {name}"
    timm = optional("timm", "torch", purpose)
    torch = optional("torch", "torch", purpose)
    if name not in timm.list_models():
        raise InputError(f"{file} is for {purpose}, which is neither built in nor one of timm's")
    arguments = {
        **config.get("model_args", {}),
        "num_classes": len(stated.class_names),
        "in_chans": stated.values["channels"],
    }
    if "global_pool" in config:
        arguments["global_pool"] = config["global_pool"]
    try:
        module = timm.models.model_entrypoint(name)(pretrained=False, **arguments)
        module.load_state_dict({n: torch.tensor(t.astype(np.float32)) for n, t in tensors.items()})
    except Exception as error:  # The config's arguments may be anything.
        raise InputError(f"{file} does not fit {name} ({one_line(error)})") from None
    return module
