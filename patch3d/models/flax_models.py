"""Flax Linen and NNX modules as classifiers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.classifier import Classifier
from patch3d.core.errors import InputError
from patch3d.models.description import Description, Inputs, default_names


def from_flax(
    module: Any,
    variables: Any = None,
    *,
    input_size: int | Sequence[int],
    call: dict[str, Any] | None = None,
    **description: Any,
) -> Classifier:
    """Wraps a module from channels-last images to logits.

    Args:
        module: An NNX module, which is copied and put in inference mode; or a Linen one.
        variables: A Linen module's.
        input_size: The images' side, or their height and width.
        call: Further keywords for each call, such as `{"train": False}`.
        description: As for `load_classifier`. Without `mean` and `std`, the module gets [0, 1].
    """
    from flax import errors, linen  # Keeps Flax out of `import patch3d`.

    given, names = Description.from_keywords({"input_size": input_size, **description})
    inputs, keywords = Inputs((), mean=(0.0,), std=(1.0,)).described(given, names), call or {}
    if isinstance(module, linen.Module) == (variables is None):
        raise InputError("give an NNX module alone, or a Linen module and its variables")
    graph = None
    if variables is None:
        from flax import nnx  # It breaks with JAX releases that Linen survives.

        module = nnx.clone(module)
        module.eval()
        graph, state = nnx.split(module)
        variables = jax.tree.map(lambda leaf: leaf, state)  # Later training must not reach it.

    def forward(variables: Any, images: Array) -> Array:
        if graph is None:
            return module.apply(variables, inputs.normalize(images), **keywords)
        return nnx.merge(graph, variables, copy=True)(inputs.normalize(images), **keywords)

    try:
        logits = jax.eval_shape(forward, variables, jnp.zeros((2, *inputs.preprocessing.size, 3)))
    except (errors.FlaxError, TypeError) as error:
        raise InputError(
            f"the module fails in inference ({error}); check input_size, and give any keywords "
            'that it needs, as in call={"train": False}'
        ) from error
    classes = inputs.class_names or default_names(logits.shape[-1])
    return Classifier.from_function(
        Partial(forward, variables), logits.shape[-1], classes, inputs.preprocessing
    )
