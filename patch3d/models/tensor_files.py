"""Reading named tensors from safetensors files and PyTorch checkpoints, without running code."""

import argparse
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from patch3d.core.errors import InputError
from patch3d.core.extras import optional

PICKLED = (".pt", ".pth", ".bin", ".ckpt", ".tar")
_MAX_NESTING = 4  # A damaged checkpoint may hold itself.

Tensors = dict[str, np.ndarray]


def read_tensors(file: Path, weights_key: str | None = None) -> tuple[Tensors, str | None]:
    """One model's tensors, with their key if the file holds those of several."""
    sets = weight_sets(file)
    if len(sets) == 1 and weights_key in (None, *sets):
        return next(iter(sets.values())), None
    if len(sets) == 1:
        raise InputError(
            f"weights_key is {weights_key!r}, but {file} holds one set of weights; leave it out"
        )
    if weights_key is None or weights_key not in sets:
        options = " or ".join(f"--weights_key={key}" for key in sets)
        raise InputError(f"{file} holds several sets of weights; choose with {options}")
    return sets[weights_key], weights_key


def weight_sets(file: Path) -> dict[str, Tensors]:
    """Each model in a file, such as the trained one and its moving average, by its key."""
    sets = {}
    for path, tensors in _read_state_dicts(file):
        for prefix, part in _split_by_model(_unwrapped(tensors, "module|_orig_mod")):
            sets[".".join(path + prefix)] = _unwrapped(part, "module|_orig_mod|model")
    if not sets:
        raise InputError(f"{file} holds no state_dict; save model.state_dict()")
    return sets


def _read_state_dicts(file: Path) -> list[tuple[tuple[str, ...], Tensors]]:
    if file.suffix.lower() not in PICKLED:
        try:
            return [((), safetensors.numpy.load_file(file))]
        except (safetensors.SafetensorError, OSError, TypeError, AttributeError) as error:
            raise InputError(f"{file} is not a readable safetensors file: {error}") from None
    torch = optional("torch", "torch", f"reading {file}")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # Training scripts' flags.
            stored = torch.load(file, "cpu", weights_only=True)
        return list(_state_dicts_within(torch, stored, ()))
    except Exception:  # A damaged pickle may raise anything.
        raise InputError(
            f"{file} is damaged, or holds objects whose loading would run code; "
            "save only the weights, with torch.save(model.state_dict(), file)"
        ) from None


def _state_dicts_within(
    torch: Any, stored: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Tensors]]:
    """An optimiser's state, and other tensors that are no layer's weight, are passed over."""
    if not isinstance(stored, Mapping) or len(path) > _MAX_NESTING:
        return
    named = {name: value for name, value in stored.items() if isinstance(name, str)}
    if _has_layers(named) and all(map(torch.is_tensor, named.values())):
        yield path, {name: value.detach().float().numpy() for name, value in named.items()}
    for name, value in named.items():
        yield from _state_dicts_within(torch, value, (*path, name))


def _has_layers(tensors: Mapping[str, Any]) -> bool:
    return any(name.endswith(".weight") for name in tensors)


def _split_by_model(tensors: Tensors) -> list[tuple[tuple[str, ...], Tensors]]:
    """Lightning keeps a model and its moving average in one dictionary, under two prefixes."""
    parts: dict[str, Tensors] = {}
    for name, value in tensors.items():
        prefix, _, rest = name.partition(".")
        parts.setdefault(prefix, {})[rest] = value
    if not any({"ema", "teacher"} & set(prefix.split("_")) for prefix in parts):
        return [((), tensors)]
    return [((prefix,), part) for prefix, part in parts.items() if _has_layers(part)]


def _unwrapped(tensors: Tensors, wrappers: str) -> Tensors:
    """Wrappers such as DataParallel and torch.compile put their names before all others."""
    tensors = {name: value for name, value in tensors.items() if name != "n_averaged"}
    while wrapper := re.match(rf"({wrappers})\.", min(tensors, default="")):
        if not all(name.startswith(wrapper[0]) for name in tensors):
            break
        tensors = {name.removeprefix(wrapper[0]): value for name, value in tensors.items()}
    return tensors
