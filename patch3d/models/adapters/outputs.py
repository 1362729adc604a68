"""Telling which of a model's outputs is its logits."""

import re
from collections.abc import Mapping

from patch3d.core.errors import InputError


def choose_output(
    model: str, shapes: Mapping[str, tuple[int, ...]], wanted: str | None, classes: int | None
) -> str:
    """The name of the output that holds the logits.

    Args:
        model: The model's name, for errors.
        shapes: Each output's shape for one image, by name. Unnamed outputs are named by position.
        wanted: The user's choice: a name, or a position from 0.
        classes: The number of classes, if anything else has told it.
    """
    listing = ", ".join(f"{name} of shape {shape}" for name, shape in shapes.items()) or "nothing"
    candidates = [name for name, shape in shapes.items() if _class_count(shape)]
    if wanted is not None:
        positions = {str(position): name for position, name in enumerate(shapes)}
        chosen = wanted if wanted in shapes else positions.get(wanted)
        if chosen not in candidates:
            raise InputError(
                f"logits_output is {wanted!r}, and for each image {model} returns {listing}; "
                "give the name or position of its logits"
            )
        return chosen
    if not candidates:
        raise InputError(
            f"for each image {model} returns {listing}; it must return one logit for each of "
            "at least two classes"
        )
    named = [name for name in candidates if re.fullmatch(r"logits?", name.lower())]
    fitting = [name for name in candidates if _class_count(shapes[name]) == classes]
    for told in (candidates, named, fitting):
        if len(told) == 1:
            return told[0]
    raise InputError(
        f"{model} has several outputs that could be its logits: {listing}; "
        f"choose one, as in --logits_output={candidates[-1]}"
    )


def _class_count(shape: tuple[int, ...]) -> int | None:
    """Logits have one axis, apart from any of length one that pooling has left."""
    lengths = [length for length in shape if length != 1]
    return lengths[0] if len(lengths) == 1 else None
