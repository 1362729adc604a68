"""Making a type show as a picture in a notebook, without its own module drawing anything."""

from collections.abc import Callable
from typing import Any

Drawing = Callable[[Any], bytes | None]
"""Returns a value's picture as a PNG file, or None if it has none."""


def picture_of(*kinds: type) -> Callable[[Drawing], Drawing]:
    """Registers the decorated function as the picture that IPython shows for these types."""

    def register(draw: Drawing) -> Drawing:
        for kind in kinds:
            kind._repr_png_ = draw  # type: ignore[attr-defined]
        return draw

    return register
