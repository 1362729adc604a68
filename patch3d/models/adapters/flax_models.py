"""Flax Linen and NNX modules as classifiers."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.errors import InputError, one_line
from patch3d.models.description import Given, Inputs, Stated
from patch3d.victims.classifier import Classifier


@dataclasses.dataclass(frozen=True, eq=False)
class FlaxModel:
    """A function from a module's variables and images in [0, 1] to logits."""

    apply: Callable[[Any, Array], Array]
    inputs: Inputs

    def __call__(self, variables: Any, images: Array) -> Array:
        return self.apply(variables, self.inputs.normalize(images))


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

    given = Given.from_keywords({"input_size": input_size, **description})
    given.refuse("logits_output", "a Flax module must return its logits alone")
    given.refuse("weights_key", "a Flax module is not a checkpoint")
    inputs = given.inputs("the module", Stated({"mean": 0, "std": 1}))
    keywords = call or {}
    if isinstance(module, linen.Module) == (variables is None):
        raise InputError("give an NNX module alone, or a Linen module and its variables")
    graph = None
    if variables is None:
        from flax import nnx  # It breaks with JAX releases that Linen survives.

        module = nnx.clone(module)
        module.eval()
        graph, state = nnx.split(module)
        variables = jax.tree.map(lambda leaf: leaf, state)  # Later training must not reach it.

    def apply(variables: Any, normalized: Array) -> Array:
        if graph is None:
            return module.apply(variables, normalized, **keywords)
        return nnx.merge(graph, variables, copy=True)(normalized, **keywords)

    failures = []
    for channels in [given.description.channels] if given.description.channels else [3, 1]:
        images = jnp.zeros((2, *inputs.preprocessing.size, channels))
        try:
            logits = jax.eval_shape(apply, variables, images)
            break
        except (errors.FlaxError, AssertionError, TypeError, ValueError) as error:
            failures.append(error)
    else:
        raise InputError(
            f"the module fails in inference ({one_line(failures[0])}); check input_size, and give "
            'any keywords that it needs, as in call={"train": False}'
        ) from failures[0]
    if not isinstance(logits, jax.ShapeDtypeStruct):
        raise InputError(f"the module returns a {type(logits).__name__}; return its logits alone")
    inputs = inputs.with_channels(channels).with_classes(logits.shape[-1])
    forward = Partial(FlaxModel(apply, inputs), variables)
    return Classifier.from_function(
        forward, logits.shape[-1], inputs.class_names, inputs.preprocessing
    )
