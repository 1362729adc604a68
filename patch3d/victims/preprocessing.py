"""How a photo is made into a model's input."""

import dataclasses

from patch3d.core.errors import InputError

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
CROP_MODES = ("center", "squash")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes an input: resize to `size / crop_fraction`, then crop the centre.

    `crop_mode` is `center` to keep the photo's proportions, or `squash` to stretch it.
    `channels` is 3 for a model of RGB images, or 1 for a model of grey ones.
    """

    size: tuple[int, int] = (224, 224)
    crop_fraction: float = 0.875
    interpolation: str = "bilinear"
    crop_mode: str = "center"
    channels: int = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of one input."""
        height, width = self.size
        return height, width, self.channels

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", tuple(self.size))
        if self.channels not in (1, 3):
            raise InputError(f"channels is {self.channels}; give 3 for RGB, or 1 for grey")
        if self.crop_mode not in CROP_MODES:
            raise InputError(f"crop_mode is {self.crop_mode!r}; give center or squash")
        if self.interpolation not in INTERPOLATIONS or not 0 < self.crop_fraction <= 1:
            raise InputError(
                f"got interpolation {self.interpolation!r} and crop fraction {self.crop_fraction}; "
                f"give one of {', '.join(INTERPOLATIONS)}, and a fraction in (0, 1]"
            )
