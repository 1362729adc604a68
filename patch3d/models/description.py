"""What a model's weights do not say: its classes and its preprocessing.

Two parties may say it, each only in part. A `UserDescription` is what the user says, through the
flags or keywords of `Description`. A `SelfDescription` is what the model's own files say.
`UserDescription.inputs` joins them into `Inputs`, which are complete, and which models keep.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import numpy as np
from jaxtyping import Array

from patch3d.core.errors import InputError
from patch3d.core.settings import Numbers, Settings, option
from patch3d.data.files import read_text
from patch3d.victims.jax_function import KERNELS
from patch3d.victims.preprocessing import CROP_MODES, INTERPOLATIONS, Preprocessing

DEFAULT_MODEL = "timm/resnet50.tv_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Images = TypeVar("Images", Array, np.ndarray)

# What holds where nothing else is said: the model sees a square photo whole.
_NEUTRAL = {"crop_fraction": 1.0, "interpolation": "bilinear", "crop_mode": "center", "channels": 3}
_ASSUMPTIONS = {
    "imagenet": {
        "input_size": 224,
        "crop_fraction": 0.875,
        "mean": IMAGENET_MEAN,
        "std": IMAGENET_STD,
    }
}
_assumed: contextvars.ContextVar[str | None] = contextvars.ContextVar("assumed", default=None)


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
        choices=tuple(_ASSUMPTIONS),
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

    def normalize(self, images: Images) -> Images:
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


@dataclasses.dataclass(frozen=True)
class SelfDescription:
    """What a model, or the files beside it, say.

    Attributes:
        values: Some of `Description`'s fields, unchecked, as the user may override them.
        class_names: Empty if it gives none.
        bgr: As in `Inputs`.
    """

    values: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    class_names: tuple[str, ...] = ()
    bgr: bool = False

    def updated(self, **values: Any) -> "SelfDescription":
        return dataclasses.replace(self, values={**self.values, **values})


@dataclasses.dataclass(frozen=True)
class UserDescription:
    """What the user says of a model.

    Attributes:
        description: The flags or keywords.
        class_names: Those of the file or list that was given. Empty if none was.
    """

    description: Description
    class_names: tuple[str, ...]

    @staticmethod
    def from_keywords(
        keywords: Mapping[str, Any], config: Description | None = None
    ) -> "UserDescription":
        """Keywords override `config`. `class_names` may be a list, and `logits_output` a number."""
        values = {**(config.values() if config else {}), **keywords}
        names: Sequence[Any] | str | Path | None = values.pop("class_names", None)
        if isinstance(names, str | Path):
            names = _read_names(Path(names))
        if isinstance(values.get("logits_output"), int):
            values["logits_output"] = str(values["logits_output"])
        values["assume"] = values.get("assume") or _assumed.get()
        class_names = () if names is None else tuple(map(str, names))
        return UserDescription(Description().updated(values), class_names)

    def values(self) -> dict[str, Any]:
        """The settings that were given, apart from the class names."""
        values = self.description.values()
        return {name: value for name, value in values.items() if value is not None}

    def refuse(self, name: str, reason: str) -> None:
        """Raises an error if the user gave this field, which would have no effect."""
        if (value := getattr(self.description, name)) is not None:
            raise InputError(f"{name} is {value!r}, but {reason}; leave it out")

    def inputs(self, model: str, stated: SelfDescription) -> Inputs:
        """Joins what the user and the model say. A guess would give a wrong figure silently."""
        assumed = _ASSUMPTIONS.get(self.description.assume or "", {})
        try:
            joined = Description().updated(
                {**_NEUTRAL, **assumed, **stated.values, **self.values()}
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"in the configuration of {model}, {error}") from None
        missing = ["mean and std"] if joined.mean is None else []
        missing += ["input_size"] if joined.input_size is None else []
        if missing:
            raise InputError(
                f"{model} does not say what input it expects; give {', and '.join(missing)}. "
                "For example, --mean=0 --std=1 --input_size=32 feeds whole photos in [0, 1], and "
                "--assume=imagenet stands for ImageNet's mean and std, 224 pixels and a 0.875 crop"
            )
        values = joined.values()
        preprocessing = Preprocessing(
            size=(int(values["input_size"][0]), int(values["input_size"][-1])),
            crop_fraction=values["crop_fraction"],
            interpolation=values["interpolation"],
            crop_mode=values["crop_mode"],
        )
        class_names = self.class_names or stated.class_names
        inputs = Inputs(class_names, preprocessing, values["mean"], values["std"], stated.bgr)
        return inputs.with_channels(values["channels"])


@contextlib.contextmanager
def assuming(assumption: str | None) -> Iterator[None]:
    """Applies `--assume` to the models that a user's function loads or wraps meanwhile."""
    token = _assumed.set(assumption)
    try:
        yield
    finally:
        _assumed.reset(token)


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
