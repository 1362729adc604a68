"""The settings that name a model and describe it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from patch3d.core.settings import Settings, setting
from patch3d.models.description import DEFAULT_MODEL, Description
from patch3d.models.identity import released_description


@dataclasses.dataclass(frozen=True)
class ModelSettings(Settings):
    """Which model is attacked, and what its own files leave unsaid."""

    model: str = setting(
        DEFAULT_MODEL,
        "The model to attack: a name on huggingface.co; a safetensors, PyTorch or ONNX file; "
        "a run directory; or python:module:function.",
        evaluation=True,
        path=True,
    )
    description: Description = Description()

    def implied_by_format_1(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return super().implied_by_format_1(stored) | released_description(stored)
