"""Reading and writing models in timm's layout: `model.safetensors` beside `config.json`."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from patch3d.core.classifier import Classifier, Preprocessing
from patch3d.core.files import read_json
from patch3d.models.folded import Variables
from patch3d.models.network import ModelSpec, Network

DEFAULT_MODEL = "timm/resnet50.tv_in1k"
MODEL_HELP = "A name on huggingface.co, a safetensors file or a run directory."
_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_FROM_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def load_classifier(source: str | Path = DEFAULT_MODEL) -> Classifier:
    """Loads a model with its preprocessing and class names.

    Args:
        source: A name on huggingface.co, a safetensors file, a folder that holds
            `model.safetensors`, or a run directory. A file with no `config.json`
            beside it is taken to be a ResNet with torchvision's preprocessing.
    """
    return Network.from_variables(*load_model(source))


def load_model(source: str | Path) -> tuple[ModelSpec, Variables]:
    """As `load_classifier`, but returns the description and the trainable variables."""
    file = locate_model(source)
    try:
        tensors = safetensors.numpy.load_file(file)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise ValueError(f"{file} is not a readable safetensors file: {error}") from None
    config = file.with_name(_CONFIG)
    spec = _spec_from_config(config) if config.exists() else _spec_from_tensors(tensors, file)
    return spec, _variables(tensors, spec, file)


def save_model(folder: Path, spec: ModelSpec, variables: Variables) -> None:
    """Writes a folder that `load_classifier` reads."""
    tensors = {}
    for path, value in jax.tree.leaves_with_path(variables):
        to_torch = np.argsort(_FROM_TORCH_AXES[value.ndim])
        tensors[_torch_name(path)] = np.ascontiguousarray(np.asarray(value).transpose(to_torch))
    config = {
        "architecture": spec.architecture,
        "num_classes": len(spec.class_names),
        "label_names": spec.class_names,
        "pretrained_cfg": {
            "input_size": [3, *spec.preprocessing.size],
            "crop_pct": spec.preprocessing.crop_fraction,
            "interpolation": spec.preprocessing.interpolation,
            "mean": spec.mean,
            "std": spec.std,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / _WEIGHTS)
    (folder / _CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")


def locate_model(source: str | Path) -> Path:
    """The weights file that `source` names, downloaded if need be."""
    path = Path(source).expanduser()
    if (path / "run.json").is_file():
        return _locate_in_run(path)
    if path.is_dir():
        path /= _WEIGHTS
    if path.is_file():
        return path
    is_hub_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    if not is_hub_name or path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".onnx"):
        raise ValueError(
            f"model {str(path)!r} does not exist; give a safetensors file, a run directory "
            f"or a name on huggingface.co such as {DEFAULT_MODEL}"
        )
    return _download(str(source))


def _locate_in_run(folder: Path) -> Path:
    """The model that a run ended with or, failing that, the one that it attacked."""
    for name in ("optimized", "original") if (folder / "results.json").is_file() else ():
        if (folder / name / _WEIGHTS).is_file():
            return folder / name / _WEIGHTS
    attacked = read_json(folder / "run.json")["settings"].get("model")
    if attacked is None:
        raise ValueError(f"the run in {folder} has no model yet; finish it with train.py")
    return locate_model(attacked)


def _download(name: str) -> Path:
    import huggingface_hub  # Slow to import, and most calls never need it.

    try:
        huggingface_hub.hf_hub_download(name, _CONFIG)
        return Path(huggingface_hub.hf_hub_download(name, _WEIGHTS))
    except Exception as error:  # The hub client raises its HTTP library's errors as they are.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(
            f"model {name!r} is not a local path, and downloading it from huggingface.co failed "
            f"({cause}); check the name and the connection, or give a local safetensors file"
        ) from None


def _default_names(count: int) -> tuple[str, ...]:
    if count != 1000:
        return tuple(map(str, range(count)))
    lines = (resources.files("patch3d.models") / "imagenet_classes.txt").read_text("utf-8")
    return tuple(line for line in lines.splitlines() if not line.startswith("#"))


def _spec_from_config(file: Path) -> ModelSpec:
    config = read_json(file)
    try:
        inputs = config["pretrained_cfg"]
        _, height, width = inputs["input_size"]
        if inputs.get("crop_mode", "center") != "center":
            raise ValueError(f"crop_mode is {inputs['crop_mode']!r}, not 'center'")
        names = tuple(map(str, config.get("label_names") or _default_names(config["num_classes"])))
        preprocessing = Preprocessing((height, width), inputs["crop_pct"], inputs["interpolation"])
        mean, std = (tuple(map(float, inputs[key])) for key in ("mean", "std"))
        return ModelSpec(config["architecture"], names, preprocessing, mean, std)
    except KeyError as error:
        raise ValueError(f"{file} has no {error}; it must be in timm's format") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file}: {error}") from None


def _spec_from_tensors(tensors: dict[str, np.ndarray], file: Path) -> ModelSpec:
    if not {"fc.weight", "layer1.0.conv1.weight"} <= tensors.keys():
        raise ValueError(
            f"{file} does not have torchvision's ResNet names; "
            f"put a {_CONFIG} in timm's format beside it"
        )
    architecture = "resnet50" if "layer1.0.conv3.weight" in tensors else "resnet18"
    return ModelSpec(architecture, _default_names(len(tensors["fc.weight"])))


def _torch_name(path: tuple[Any, ...]) -> str:
    _, layer, leaf = path
    return f"{layer.key}.{_TORCH_NAMES[leaf.key]}"


def _variables(tensors: dict[str, np.ndarray], spec: ModelSpec, file: Path) -> Variables:
    from patch3d.models.trainable import initialize  # Keeps Flax out of `import patch3d`.

    unused = {name for name in tensors if not name.endswith("num_batches_tracked")}
    misfit = f"{file} does not fit {spec.architecture} with {len(spec.class_names)} classes"

    def convert(path: tuple[Any, ...], expected: jax.ShapeDtypeStruct) -> np.ndarray:
        name, axes = _torch_name(path), _FROM_TORCH_AXES[expected.ndim]
        if name not in tensors:
            raise ValueError(f"{misfit}: {name} is missing")
        shape = tuple(expected.shape[axis] for axis in np.argsort(axes))
        if tensors[name].shape != shape:
            raise ValueError(f"{misfit}: {name} has shape {tensors[name].shape}, not {shape}")
        value = tensors[name].astype(np.float32, copy=False)
        if not np.isfinite(value).all():
            raise ValueError(f"{file} is damaged: {name} is not finite")
        unused.remove(name)
        return value.transpose(axes)

    shapes = jax.eval_shape(lambda: initialize(jax.random.key(0), spec))
    variables = jax.tree.map_with_path(convert, shapes)
    if unused:
        raise ValueError(f"{misfit}: {min(unused)} belongs to no layer")
    return variables
