"""Joining what the user says of a model with what its own files say, into complete `Inputs`."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from patch3d.core.errors import InputError
from patch3d.data.files import read_text
from patch3d.models.description import ASSUMPTIONS, Description, Inputs
from patch3d.victims.preprocessing import Preprocessing

# What holds where nothing else is said: the model sees a square photo whole.
_NEUTRAL = {"crop_fraction": 1.0, "interpolation": "bilinear", "crop_mode": "center", "channels": 3}
_assumed: contextvars.ContextVar[str | None] = contextvars.ContextVar("assumed", default=None)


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
        assumed = ASSUMPTIONS.get(self.description.assume or "", {})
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


def _read_names(file: Path) -> list[str]:
    names = [line.strip() for line in read_text(file.expanduser()).strip().splitlines()]
    if "" in names or not names:
        raise InputError(f"{file} has an empty line; give one class's name on every line")
    return names
