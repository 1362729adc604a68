"""Digests that tell whether arrays have changed."""

import hashlib
from typing import Any

import jax
import numpy as np


def digest(tree: Any) -> str:
    """The SHA-256 of a pytree's arrays, such as a classifier's weights."""
    state = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        state.update(np.ascontiguousarray(leaf).data)
    return state.hexdigest()
