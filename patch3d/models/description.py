"""What a model's weights do not say: its classes and its preprocessing."""

import dataclasses
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from patch3d.core.classifier import CROP_MODES, INTERPOLATIONS, Preprocessing
from patch3d.core.errors import InputError
from patch3d.core.files import read_json, read_text
from patch3d.core.settings import Numbers, Settings, option, setting

DEFAULT_MODEL = "timm/resnet50.tv_in1k"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _option(help: str, *limits: float, **rule: Any) -> Any:
    return option(None, help, *limits, describes="model", **rule)


@dataclasses.dataclass(frozen=True)
class Description(Settings):
    """Whatever is left out comes from the model's `config.json`, or is torchvision's."""

    class_names: str | None = _option("A text file with a class's name on each line.", path=True)
    input_size: Numbers | None = _option("The model's input: a side, or height,width.", 1, 4096)
    crop_fraction: float | None = _option("How much of a photo's short side is kept.", 0.01, 1)
    interpolation: str | None = _option("How photos are resized.", choices=INTERPOLATIONS)
    crop_mode: str | None = _option("Whether photos keep their proportions.", choices=CROP_MODES)
    mean: Numbers | None = _option("Subtracted from RGB in [0, 1]: one number or three.", -1, 1)
    std: Numbers | None = _option("What that is divided by; 1/255 feeds 0 to 255.", 1e-6, 10)

    @staticmethod
    def from_keywords(keywords: dict[str, Any]) -> tuple["Description", Sequence[str] | None]:
        """In Python, `class_names` may be the names themselves, which are then returned apart."""
        names = keywords.get("class_names")
        if names is None or isinstance(names, str | Path):
            return Description().updated(keywords), None
        return Description().updated(keywords | {"class_names": None}), list(map(str, names))

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.mean is None) != (self.std is None):
            raise InputError("mean and std go together; give both")
        for name, lengths in [("input_size", (1, 2)), ("mean", (1, 3)), ("std", (1, 3))]:
            if (value := getattr(self, name)) is not None and len(value) not in lengths:
                raise InputError(f"{name} is {value}; give {lengths[0]} number or {lengths[1]}")
        if any(side % 1 for side in self.input_size or ()):
            raise InputError(f"input_size is {self.input_size}; give whole pixels")


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    model: str = setting(
        DEFAULT_MODEL,
        "A name on huggingface.co; a safetensors, PyTorch or ONNX file; a run directory; "
        "or python:module:function.",
        evaluation=True,
        path=True,
    )
    description: Description = Description()


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A model's classes and what it expects of an image. The defaults are torchvision's."""

    class_names: tuple[str, ...]
    preprocessing: Preprocessing = Preprocessing()
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def normalize(self, images: Array) -> Array:
        return (images - jnp.array(self.mean, images.dtype)) / jnp.array(self.std, images.dtype)

    def described(self, given: Description, names: Sequence[str] | None = None) -> "Inputs":
        """With what the user says in place of what was found."""
        names = _read_names(Path(given.class_names)) if given.class_names else names
        if names is not None and self.class_names and len(names) != len(self.class_names):
            raise InputError(
                f"got {len(names)} class names, and the model has {len(self.class_names)} classes; "
                "give one for each, in the order of its outputs"
            )
        how, sides = self.preprocessing, given.input_size or self.preprocessing.size
        how = Preprocessing(
            (int(sides[0]), int(sides[-1])),
            given.crop_fraction or how.crop_fraction,
            given.interpolation or how.interpolation,
            given.crop_mode or how.crop_mode,
        )
        return Inputs(
            tuple(names or self.class_names), how, given.mean or self.mean, given.std or self.std
        )

    def config(self, architecture: str) -> dict[str, Any]:
        """As timm's `config.json`."""
        return {
            "architecture": architecture,
            "num_classes": len(self.class_names),
            "label_names": self.class_names,
            "pretrained_cfg": {
                "input_size": [3, *self.preprocessing.size],
                "crop_pct": self.preprocessing.crop_fraction,
                "interpolation": self.preprocessing.interpolation,
                "crop_mode": self.preprocessing.crop_mode,
                "mean": self.mean,
                "std": self.std,
            },
        }


def default_names(count: int) -> tuple[str, ...]:
    """ImageNet's for 1,000 classes, and otherwise their numbers."""
    if count != 1000:
        return tuple(map(str, range(count)))
    lines = (resources.files("patch3d.models") / "imagenet_classes.txt").read_text("utf-8")
    return tuple(line for line in lines.splitlines() if not line.startswith("#"))


def _read_names(file: Path) -> list[str]:
    names = [line.strip() for line in read_text(file.expanduser()).strip().splitlines()]
    if "" in names or not names:
        raise InputError(f"{file} has an empty line; give one class's name on every line")
    return names


def read_config(file: Path) -> tuple[dict[str, Any], Inputs]:
    """A `config.json` in timm's format, and what it says of the inputs."""
    config = read_json(file)
    try:
        str(config["architecture"])
        return config, from_timm(
            config["pretrained_cfg"], config["num_classes"], config.get("label_names")
        )
    except KeyError as error:
        raise InputError(f"{file} has no {error}; it must be in timm's format") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{file}: {error}") from None


def from_timm(inputs: dict[str, Any], classes: int, names: Sequence[Any] | None = None) -> Inputs:
    _, height, width = inputs["input_size"]
    how = Preprocessing(
        (height, width),
        inputs["crop_pct"],
        inputs["interpolation"],
        inputs.get("crop_mode", "center"),
    )
    mean, std = (tuple(map(float, inputs[key])) for key in ("mean", "std"))
    return Inputs(tuple(map(str, names or default_names(classes))), how, mean, std)


def require_normalization(given: Description, what: str) -> None:
    """A guess would give a wrong result without a word."""
    if given.mean is None:
        raise InputError(
            f"{what} does not say how its input is normalised; give mean and std. ImageNet's are "
            "--mean=0.485,0.456,0.406 --std=0.229,0.224,0.225, and --mean=0 --std=1 feeds [0, 1]"
        )
