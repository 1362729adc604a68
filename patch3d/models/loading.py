"""From whatever names a model to a classifier."""

import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from patch3d.core.classifier import Classifier
from patch3d.core.errors import InputError
from patch3d.core.files import read_json
from patch3d.core.settings import CODE
from patch3d.models import onnx_models, torch_models
from patch3d.models.architectures import ARCHITECTURES
from patch3d.models.description import (
    DEFAULT_MODEL,
    Description,
    Inputs,
    default_names,
    read_config,
)
from patch3d.models.network import ModelSpec, Network
from patch3d.models.weights import (
    CONFIG,
    PICKLED,
    WEIGHTS,
    read_tensors,
    recognize,
    to_variables,
    with_torchvision_names,
)

_TIMM_DEFAULTS = {"in_chans": 3, "global_pool": "avg"}
_TIMM_NAMES = {"mobilenetv2_100": "mobilenet_v2"}


def load_classifier(source: str | Path = DEFAULT_MODEL, **description: Any) -> Classifier:
    """Loads a model with its preprocessing and class names.

    Args:
        source: A name on huggingface.co; a safetensors, PyTorch or ONNX file; a folder that
            holds `model.safetensors`; a run directory; or `python:module:function`, for a
            function that returns a PyTorch module or a `Classifier`.
        description: `Description`'s fields, which override a `config.json` beside the
            weights. `class_names` may also be a list.
    """
    given, names = Description.from_keywords(description)
    if isinstance(source, str) and source.startswith(CODE):
        return _from_code(source, description)
    file = locate_model(source)
    beside = file.with_name(CONFIG)
    config, inputs = read_config(beside) if beside.exists() else ({}, None)
    if file.suffix.lower() == ".onnx":
        return onnx_models.load_onnx(file, inputs, given, names)
    tensors, architecture = read_tensors(file), str(config.get("architecture"))
    architecture = _TIMM_NAMES.get(architecture, architecture)
    arguments = {**config.get("model_args", {}), "global_pool": config.get("global_pool", "avg")}
    is_plain = all(
        _TIMM_DEFAULTS.get(name) == value or name.startswith(("num_classes", "drop_"))
        for name, value in arguments.items()
    )
    if inputs and not (architecture in ARCHITECTURES and is_plain):
        return torch_models.load_timm(config, tensors, inputs.described(given, names), file)
    tensors = with_torchvision_names(tensors)
    if inputs is None:
        if (found := recognize(tensors)) is None:
            raise InputError(
                f"{file} holds none of {', '.join(ARCHITECTURES)}; put timm's {CONFIG} beside it, "
                f"or build the module yourself and give {CODE}module:function"
            )
        architecture, inputs = found[0], Inputs(default_names(found[1]))
    spec = ModelSpec(architecture, inputs.described(given, names))
    return Network.from_variables(spec, to_variables(tensors, spec, file))


def _from_code(source: str, description: dict[str, Any]) -> Classifier:
    module, _, function = source.removeprefix(CODE).partition(":")
    sys.path.insert(0, os.getcwd())  # As `python -m` has it.
    try:
        model = getattr(importlib.import_module(module.removesuffix(".py")), function)()
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"{source} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(os.getcwd())
    if not isinstance(model, Classifier):
        return torch_models.from_torch(model, **description)
    if any(value is not None for value in description.values()):
        raise InputError(
            f"{source} returns a Classifier, which has its own preprocessing; give none"
        )
    return model


def locate_model(source: str | Path) -> Path:
    """The weights file that `source` names, downloaded if need be."""
    path = Path(source).expanduser()
    if (path / "run.json").is_file():
        return _locate_in_run(path)
    if path.is_dir():
        path /= WEIGHTS
    if path.is_file():
        return path
    is_hub_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    if not is_hub_name or path.suffix in (".safetensors", ".onnx", *PICKLED):
        raise InputError(
            f"model {str(path)!r} does not exist; give a weights file, a run directory "
            f"or a name on huggingface.co such as {DEFAULT_MODEL}"
        )
    return _download(str(source))


def _locate_in_run(folder: Path) -> Path:
    """The model that a run ended with or, failing that, the one that it attacked."""
    for name in ("optimized", "original") if (folder / "results.json").is_file() else ():
        if (folder / name / WEIGHTS).is_file():
            return folder / name / WEIGHTS
    settings = read_json(folder / "run.json")["settings"]
    if (folder / "models").is_dir():
        raise InputError(
            f"the run in {folder} has several models; give one under {folder / 'models'}"
        )
    if settings.get("model") is None:
        raise InputError(f"the run in {folder} has no model yet; finish it with train.py")
    if settings["model"].startswith(CODE) or any(map(settings.get, Description().declared())):
        raise InputError(f"the run in {folder} described its model by flags; give those instead")
    return locate_model(settings["model"])


def _download(name: str) -> Path:
    import huggingface_hub  # Slow to import, and most calls never need it.

    try:
        huggingface_hub.hf_hub_download(name, CONFIG)
        return Path(huggingface_hub.hf_hub_download(name, WEIGHTS))
    except Exception as error:  # The hub client raises its HTTP library's errors as they are.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"model {name!r} is not a local path, and downloading it from huggingface.co failed "
            f"({cause}); check the name and the connection, or give a local safetensors file"
        ) from None
