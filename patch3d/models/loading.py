"""From whatever names a model to a classifier."""

import dataclasses
import importlib
import os
import sys
from pathlib import Path
from typing import Any, Unpack

from patch3d.core.errors import InputError, one_line
from patch3d.core.keywords import lists_settings
from patch3d.core.settings import CODE
from patch3d.data.files import read_json
from patch3d.models import hub
from patch3d.models.adapters import onnx_models, timm_models, torch_models, transformers_models
from patch3d.models.description import (
    DEFAULT_MODEL,
    Description,
    DescriptionKeywords,
    default_names,
)
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.network import ModelSpec, Network
from patch3d.models.networks.weights import (
    CONFIG,
    WEIGHTS,
    recognize,
    to_variables,
    with_torchvision_names,
)
from patch3d.models.partial_descriptions import SelfDescription, UserDescription, assuming
from patch3d.models.tensor_files import PICKLED, Tensors, read_tensors
from patch3d.victims.classifier import Classifier
from patch3d.victims.jax_function import JaxFunction

_FILES_IN_FOLDER = (WEIGHTS, hub.PICKLED_WEIGHTS, "model.onnx")


@lists_settings(Description())
def load_classifier(
    source: str | Path = DEFAULT_MODEL,
    *,
    config: Description | None = None,
    **description: Unpack[DescriptionKeywords],
) -> Classifier:
    """Loads a model with its preprocessing and class names.

    The settings override what the model says of itself, as in a `config.json` beside its weights.
    In Python, `class_names` may also be a list.

    Args:
        source: A timm or transformers name on huggingface.co, perhaps with `@revision`; a
            safetensors, PyTorch or ONNX file; a folder that holds `model.safetensors`; a run
            directory; or `python:module:function`, for a function that returns a PyTorch module
            or a `Classifier`. Only the last of these runs any code.
        config: The settings below as one object. Keywords override it.

    Returns:
        A classifier from channels-last images in [0, 1] to logits.
    """
    given = UserDescription.from_keywords(description, config)
    if isinstance(source, str) and source.startswith(CODE):
        return _from_code(source, given)
    given.refuse("kernels", f"it applies only to a JAX function from {CODE}module:function")
    file = locate_model(source)
    stored = _read_config(file.with_name(CONFIG))
    if file.suffix.lower() == ".onnx":
        return onnx_models.load_onnx(file, given, _stated(file, stored, {}, given)).classifier()
    return _from_weights(file, stored, given)


def _read_config(file: Path) -> dict[str, Any]:
    """The config of timm or of transformers, or an empty one if there is no such file."""
    if not file.exists():
        return {}
    config = read_json(file)
    kind = (
        config.get("architecture", config.get("model_type")) if isinstance(config, dict) else None
    )
    if not isinstance(kind, str):
        raise InputError(
            f"{file} has neither timm's 'architecture' nor transformers' 'model_type'; "
            "correct it, or move it away from the weights"
        )
    return config


def _stated(
    file: Path, config: dict[str, Any], tensors: Tensors, given: UserDescription
) -> SelfDescription:
    if "architecture" in config:
        return timm_models.stated_by_config(config, file.with_name(CONFIG), tensors)
    if "model_type" in config:
        return transformers_models.stated_by_config(config, file.with_name(CONFIG), given)
    return SelfDescription()


def _from_weights(file: Path, config: dict[str, Any], given: UserDescription) -> Classifier:
    """On the fast path if the architecture is built in, and otherwise in PyTorch."""
    tensors, weights_key = read_tensors(file, given.description.weights_key)
    stated = _stated(file, config, tensors, given)
    if not config:
        config, stated = _recognized(file, tensors)
    library = timm_models if "architecture" in config else transformers_models
    architecture = library.built_in_architecture(config)
    choices = (f"weights_key={weights_key}",) if weights_key else ()
    if architecture is None or stated.values["channels"] != 3 or stated.bgr:
        if library is timm_models:
            module = timm_models.build(config, tensors, stated, file)
        else:
            module = transformers_models.build(config, tensors, file)
        module = torch_models.on_jax_device(module)
        model = torch_models.hosted_module(module, str(file), given, stated)
        model.inputs = dataclasses.replace(model.inputs, choices=model.inputs.choices + choices)
        return model.classifier()
    given.refuse("logits_output", f"{architecture} has one output")
    if given.description.channels == 1:
        given.refuse("channels", f"{file} is a model of three channels")
    inputs = given.inputs(str(file), stated).with_classes(len(stated.class_names) or 2)
    spec = ModelSpec(architecture, dataclasses.replace(inputs, choices=choices))
    if library is transformers_models:
        tensors = transformers_models.with_torchvision_names(tensors)
    return Network.from_variables(spec, to_variables(with_torchvision_names(tensors), spec, file))


def _recognized(file: Path, tensors: Tensors) -> tuple[dict[str, Any], SelfDescription]:
    """The config that bare weights suggest. They say nothing of their preprocessing."""
    recognized = recognize(with_torchvision_names(tensors))
    if recognized is None:
        raise InputError(
            f"{file} holds none of {', '.join(ARCHITECTURES)}; put the {CONFIG} of timm or "
            f"transformers beside it, or build the module yourself and give {CODE}module:function"
        )
    architecture, classes = recognized
    is_grey = "conv1.weight" in tensors and tensors["conv1.weight"].shape[1:2] == (1,)
    stated = SelfDescription({"channels": 1 if is_grey else 3}, default_names(classes))
    return {"architecture": architecture}, stated


def _from_code(source: str, given: UserDescription) -> Classifier:
    """Calls the user's function, which returns a PyTorch module or a `Classifier`."""
    module, _, function = source.removeprefix(CODE).partition(":")
    folder = os.getcwd()
    sys.path.insert(0, folder)  # As `python -m` has it.
    try:
        with assuming(given.description.assume):
            model = getattr(importlib.import_module(module.removesuffix(".py")), function)()
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"{source} failed: {one_line(error)}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, Classifier):
        return torch_models.wrap_module(model, given)
    if given.class_names or given.values().keys() - {"assume", "kernels"}:
        raise InputError(
            f"{source} returns a Classifier, which has its own preprocessing; give none"
        )
    if given.description.kernels and isinstance(model.forward, JaxFunction):
        forward = JaxFunction(model.forward.function, given.description.kernels)
        return dataclasses.replace(model, forward=forward)
    given.refuse("kernels", f"{source} returns no wrapped JAX function or Flax module")
    return model


def locate_model(source: str | Path) -> Path:
    """The weights file that `source` names, downloaded if need be."""
    path = Path(source).expanduser()
    if (path / "run.json").is_file():
        return _locate_in_run(path)
    if path.is_dir():
        files = [path / name for name in _FILES_IN_FOLDER]
        path = next(filter(Path.is_file, files), files[0])
    if path.is_file():
        return path
    is_hub_name = isinstance(source, str) and hub.is_hub_name(source)
    if not is_hub_name or path.suffix in (".safetensors", ".onnx", *PICKLED):
        raise InputError(
            f"model {str(path)!r} does not exist; give a weights file, a run directory "
            f"or a name on huggingface.co such as {DEFAULT_MODEL}"
        )
    return hub.download(str(source))


def _locate_in_run(folder: Path) -> Path:
    """The model that a run ended with or, failing that, the one that it attacked."""
    if final := _final_model(folder):
        return final
    # Experiments that compare many models keep them together, one folder further down.
    if grouped := sorted(folder.glob(f"*/*/{WEIGHTS}")):
        raise InputError(
            f"the run in {folder} has several models; give one under {grouped[0].parents[1]}"
        )
    settings = read_json(folder / "run.json")["settings"]
    if settings.get("model") is None:
        raise InputError(f"the run in {folder} has no model yet; finish it with train.py")
    if settings["model"].startswith(CODE) or any(map(settings.get, Description().declared())):
        raise InputError(f"the run in {folder} described its model by flags; give those instead")
    return locate_model(settings["model"])


def _final_model(folder: Path) -> Path | None:
    """Of the models in a finished run's own subfolders, the last one that its results report."""
    saved = {file.parent.name: file for file in folder.glob(f"*/{WEIGHTS}")}
    if not saved or not (folder / "results.json").is_file():
        return None
    reported = [name for name in read_json(folder / "results.json")["metrics"] if name in saved]
    if reported:
        return saved[reported[-1]]
    if len(saved) > 1:
        raise InputError(f"the run in {folder} has several models; give one under {folder}")
    (only,) = saved.values()
    return only
