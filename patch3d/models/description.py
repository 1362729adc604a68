"""What a model's weights do not say: its classes and its preprocessing.

`Description` holds the user's settings, any of which may be left out. `Inputs` is the complete
account that a loaded model keeps; `partial_descriptions` derives it. For a built-in architecture,
a `ModelSpec` is the `Inputs` with the architecture's name.
"""

import dataclasses
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Array

from patch3d.core.errors import InputError
from patch3d.core.setting_values import Numbers
from patch3d.core.settings import Settings, option
from patch3d.victims.jax_function import KERNELS
from patch3d.victims.preprocessing import CROP_MODES, INTERPOLATIONS, Preprocessing

DEFAULT_MODEL = "timm/resnet50.tv_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


ASSUMPTIONS = {
    "imagenet": {
        "input_size": 224,
        "crop_fraction": 0.875,
        "mean": IMAGENET_MEAN,
        "std": IMAGENET_STD,
    }
}
"""What each value of `--assume` stands for."""


def _option(help: str, *limits: float, **rule: Any) -> Any:
    return option(None, help, *limits, describes="model", **rule)


@dataclasses.dataclass(frozen=True)
class Description(Settings):
    """The settings that describe a model. Each one given overrides what its own files say."""

    class_names: str | None = _option(
        "A text file with the name of one of the model's classes on each line.", path=True
    )
    input_size: Numbers | None = _option(
        "The size of the model's input in pixels: a side, or height,width.", 1, 4096
    )
    crop_fraction: float | None = _option(
        "The share of a photo's short side that is kept for the model's input.", 0.01, 1
    )
    interpolation: str | None = _option(
        "How photos are resized for the model.", choices=INTERPOLATIONS
    )
    crop_mode: str | None = _option(
        "Whether photos keep their proportions (center) or are stretched (squash).",
        choices=CROP_MODES,
    )
    mean: Numbers | None = _option(
        "What the model subtracts from pixels in [0, 1]: one number, or three for RGB.", -1, 1
    )
    std: Numbers | None = _option(
        "What the model divides pixels by, after subtracting the mean; 1/255 feeds it 0 to 255.",
        1e-6,
        10,
    )
    channels: int | None = _option("The model's input channels: 3 for RGB, or 1 for grey.", 1, 3)
    assume: str | None = _option(
        "The data set whose size, crop, mean and std apply where no flag or file gives them.",
        choices=tuple(ASSUMPTIONS),
    )
    logits_output: str | None = _option(
        "Which of the model's several outputs holds its logits: a name, or a position from 0."
    )
    weights_key: str | None = _option("Which of a checkpoint's several sets of weights to load.")
    kernels: str | None = _option(
        "How a JAX model from python: runs on a CPU: with our faster convolution and pooling, "
        "which round differently (fast, the default), or with nothing replaced (as_written).",
        choices=KERNELS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.mean is None) != (self.std is None):
            raise InputError("mean and std go together; give both")
        for name, lengths in [("input_size", (1, 2)), ("mean", (1, 3)), ("std", (1, 3))]:
            if (value := getattr(self, name)) is not None and len(value) not in lengths:
                raise InputError(f"{name} is {value}; give {lengths[0]} number or {lengths[1]}")
        if any(side % 1 for side in self.input_size or ()):
            raise InputError(f"input_size is {self.input_size}; give whole pixels")


class InputKeywords(TypedDict, total=False):
    """The fields of `Description` that apply to every model, as Python callers give them."""

    class_names: Sequence[str] | str | Path | None
    input_size: int | Sequence[int] | None
    crop_fraction: float | None
    interpolation: str | None
    crop_mode: str | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    channels: int | None
    assume: str | None


class TorchKeywords(InputKeywords, total=False):
    """Those that apply to a PyTorch module."""

    logits_output: str | int | None


class FlaxKeywords(InputKeywords, total=False):
    """Those that apply to a Flax module."""

    kernels: str | None


class DescriptionKeywords(TorchKeywords, FlaxKeywords, total=False):
    """All the fields of `Description`."""

    weights_key: str | None


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A model's classes and what it expects of an image, with nothing left open.

    Attributes:
        class_names: Empty until they, or their number, are known.
        preprocessing: How a photo becomes an image of the model's size.
        mean, std: One number, or one for each channel.
        bgr: The model takes its channels in reverse. No built-in architecture does.
        choices: Which output or weights were taken, where there are several, as `name=value`.
    """

    class_names: tuple[str, ...]
    preprocessing: Preprocessing = Preprocessing()
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    bgr: bool = dataclasses.field(default=False, repr=False)
    choices: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def normalize[Images: (Array, np.ndarray)](self, images: Images) -> Images:
        scaled = (images - np.array(self.mean, images.dtype)) / np.array(self.std, images.dtype)
        return scaled[..., ::-1] if self.bgr else scaled

    def with_classes(self, count: int) -> "Inputs":
        """For a model that has turned out to have this many classes."""
        if self.class_names and len(self.class_names) != count:
            raise InputError(
                f"got {len(self.class_names)} class names, and the model has {count} classes; "
                "give one for each, in the order of its outputs"
            )
        return dataclasses.replace(self, class_names=self.class_names or default_names(count))

    def with_channels(self, channels: int) -> "Inputs":
        """For a model that has turned out to take this many channels."""
        preprocessing = dataclasses.replace(self.preprocessing, channels=channels)
        if channels == 3:
            return dataclasses.replace(self, preprocessing=preprocessing)
        if len(set(self.mean)) > 1 or len(set(self.std)) > 1:
            raise InputError(
                f"the model takes one channel, and mean {self.mean} and std {self.std} are for "
                "three; give one number for each, as in --mean=0 --std=1"
            )
        return dataclasses.replace(
            self, preprocessing=preprocessing, mean=self.mean[:1], std=self.std[:1]
        )

    def with_choice(self, name: str, value: str) -> "Inputs":
        return dataclasses.replace(self, choices=(*self.choices, f"{name}={value}"))

    def config(self, architecture: str) -> dict[str, Any]:
        """As timm's `config.json`."""
        return {
            "architecture": architecture,
            "num_classes": len(self.class_names),
            "label_names": self.class_names,
            "pretrained_cfg": {
                "input_size": [self.preprocessing.channels, *self.preprocessing.size],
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
