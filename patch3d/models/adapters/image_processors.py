"""What a transformers image processor does to a photo, in our terms.

Each family of processors reads its settings in its own way. So we show the processor a few
pictures, and measure what it makes of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from patch3d.core.errors import InputError, one_line
from patch3d.core.extras import optional
from patch3d.data.files import read_json
from patch3d.models.hub import PROCESSOR_CONFIG
from patch3d.models.partial_descriptions import SelfDescription, UserDescription

# The pictures are far from square, to tell a crop from a stretch.
_HEIGHT = 512
_WIDTH = 1024
# Their ramp of brightness is tilted, so that rounding to bytes averages out.
_RISE_DOWN = 0.618
_RISE_ACROSS = 0.382
_MAX_RAMP_ERROR = 2 / 255

_Process = Callable[[np.ndarray], np.ndarray]


def stated_by_processor(
    folder: Path, model_type: str, channels: int, given: UserDescription
) -> SelfDescription:
    """The size, crop, interpolation, mean and std of the processor that is saved in `folder`."""
    file = folder / PROCESSOR_CONFIG
    read_json(file)  # For its errors.
    transformers = optional("transformers", "torch", f"reading {file}")
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)

        def process(pixels: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(pixels, (_HEIGHT, _WIDTH, 3)).round().astype(np.uint8)
            picture = Image.fromarray(whole).convert("L" if channels == 1 else "RGB")
            (values,) = processor(picture, return_tensors="np")["pixel_values"]
            return np.asarray(values, np.float64).transpose(1, 2, 0)

        return _measured(process, processor)
    except Exception as error:  # The file's values may be anything.
        if given.description.mean is not None and given.description.input_size is not None:
            return SelfDescription()
        raise InputError(
            f"the {model_type} image processor in {file} cannot be followed ({one_line(error)}); "
            "give mean, std, input_size and crop_fraction"
        ) from None


def _measured(process: _Process, processor: Any) -> SelfDescription:
    black, white, red = (process(np.array(color)) for color in (0, 255, (255, 0, 0)))
    height, width, _ = black.shape
    centre = (height // 2, width // 2)
    offset = black[centre]
    gain = white[centre] - offset
    bgr = bool(np.argmax((red[centre] - offset) / gain) == 2)
    order = slice(None, None, -1 if bgr else 1)
    values: dict[str, Any] = {
        "mean": _rounded((-offset / gain)[order]),
        "std": _rounded((1 / gain)[order]),
    }
    if (height, width) != (_HEIGHT, _WIDTH):  # Else it takes photos at whatever size they have.
        values |= _geometry(lambda pixels: (process(pixels)[..., 0] - offset[0]) / gain[0])
        values["interpolation"] = Image.Resampling(int(processor.resample)).name.lower()
    return SelfDescription(values, bgr=bgr)


def _geometry(brightness: _Process) -> dict[str, Any]:
    """A ramp of brightness shows how much of a picture is kept."""
    rows, columns, _ = np.indices((_HEIGHT, _WIDTH, 1)) + 0.5
    ramp = brightness(255 * (_RISE_DOWN * rows / _HEIGHT + _RISE_ACROSS * columns / _WIDTH))
    height, width = ramp.shape
    resized_height = round(_RISE_DOWN / _slope(ramp.mean(1)))
    crop_fraction = height / resized_height
    if height / crop_fraction < resized_height:  # Photos are resized to the floor of this.
        crop_fraction = float(np.nextafter(crop_fraction, 0))
    widths = {
        "center": resized_height * _WIDTH / _HEIGHT,
        "squash": width / crop_fraction,
    }
    resized_width = _RISE_ACROSS / _slope(ramp.mean(0))
    modes = [mode for mode in widths if abs(resized_width / widths[mode] - 1) < 0.01]
    if len(modes) != 1:  # Both fit if the output's shape follows the picture's.
        raise ValueError("it neither crops the centre nor stretches a photo to a fixed size")
    return {
        "input_size": (height, width),
        "crop_fraction": crop_fraction,
        "crop_mode": modes[0],
    }


def _slope(ramp: np.ndarray) -> float:
    """The rise for each pixel of a ramp that must be straight, and 0.5 in the middle."""
    inner = ramp[1:-1]
    positions = np.arange(len(inner)) - (len(inner) - 1) / 2
    slope = np.polyfit(positions, inner, 1)[0]
    if np.abs(inner - 0.5 - slope * positions).max() > _MAX_RAMP_ERROR + slope:
        raise ValueError("it does more than resize a photo and crop its centre")
    return slope


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Without float32's noise, which may differ between processors."""
    return tuple(float(f"{value:.5g}") + 0.0 for value in values.round(7))
