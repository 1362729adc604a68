"""The types of the public functions' arguments. `AttackConfig` explains each keyword."""

from typing import Any, TypedDict

Images = Any
"""An array (n, h, w, c) of floats in [0, 1] or of bytes, or the stream from `load_images`."""

Labels = Any
"""One integer class index for each image, as an array or a list."""


class CommonKeywords(TypedDict, total=False):
    goal: str | None
    target: int | str | None
    iterations: int | None
    order: str


class DigitalKeywords(CommonKeywords, total=False):
    square_queries: int


class StickerKeywords(CommonKeywords, total=False):
    sticker_colors: str
    printability: float


class AttackKeywords(DigitalKeywords, StickerKeywords, total=False):
    norm: str
    epsilon: float | None
    area: float
    universal_target: int | str | None
