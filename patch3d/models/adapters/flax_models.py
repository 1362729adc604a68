"""Flax Linen and NNX modules as classifiers."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from patch3d.core.errors import InputError, one_line
from patch3d.core.keywords import lists_settings
from patch3d.models.description import Description, FlaxKeywords, Inputs
from patch3d.models.partial_descriptions import SelfDescription, UserDescription
from patch3d.victims.classifier import Classifier
from patch3d.victims.jax_function import FAST


@dataclasses.dataclass(frozen=True, eq=False)
class FlaxModel:
    """A function from a module's variables and images in [0, 1] to logits."""

    apply: Callable[[Any, Array], Array]
    inputs: Inputs

    def __call__(self, variables: Any, images: Array) -> Array:
        return self.apply(variables, self.inputs.normalize(images))


@lists_settings(Description())
def from_flax(
    module: Any,
    variables: Any = None,
    *,
    call: dict[str, Any] | None = None,
    config: Description | None = None,
    **description: Unpack[FlaxKeywords],
) -> Classifier:
    """Wraps a Flax module from channels-last images to logits.

    `input_size` is required. Without `mean` and `std`, the module gets pixels in [0, 1]. In
    Python, `class_names` may also be a list.

    Args:
        module: An NNX module, which is copied and put in inference mode; or a Linen one.
        variables: A Linen module's variables.
        call: Further keywords for each call, such as `{"train": False}`.
        config: The settings below as one object. Keywords override it.

    Returns:
        A classifier of images in [0, 1], whose pytree leaves are the module's weights.
    """
    from flax import linen  # Keeps Flax out of `import patch3d`.

    given = UserDescription.from_keywords(description, config)
    given.refuse("logits_output", "a Flax module must return its logits alone")
    given.refuse("weights_key", "a Flax module is not a checkpoint")
    inputs = given.inputs("the module", SelfDescription({"mean": 0, "std": 1}))
    if isinstance(module, linen.Module) == (variables is None):
        raise InputError("give an NNX module alone, or a Linen module and its variables")
    if variables is None:
        apply, variables = _split_nnx(module, call or {})
    else:
        apply = partial(module.apply, **(call or {}))

    options = [given.description.channels] if given.description.channels else [3, 1]
    channels, logits = _first_accepted(apply, variables, inputs, options)
    if not isinstance(logits, jax.ShapeDtypeStruct):
        raise InputError(f"the module returns a {type(logits).__name__}; return its logits alone")
    inputs = inputs.with_channels(channels).with_classes(logits.shape[-1])
    return Classifier.from_function(
        Partial(FlaxModel(apply, inputs), variables),
        num_classes=logits.shape[-1],
        class_names=inputs.class_names,
        preprocessing=inputs.preprocessing,
        kernels=given.description.kernels or FAST,
    )


def _split_nnx(module: Any, keywords: dict[str, Any]) -> tuple[Callable[[Any, Array], Array], Any]:
    """A pure function of the module in inference mode, and a copy of its state."""
    from flax import nnx  # It breaks with JAX releases that Linen survives.

    module = nnx.clone(module)
    module.eval()
    graph, state = nnx.split(module)

    def apply(variables: Any, normalized: Array) -> Array:
        return nnx.merge(graph, variables, copy=True)(normalized, **keywords)

    return apply, jax.tree.map(lambda leaf: leaf, state)  # Later training must not reach it.


def _first_accepted(
    apply: Callable[[Any, Array], Array], variables: Any, inputs: Inputs, options: list[int]
) -> tuple[int, Any]:
    """The first of these numbers of channels that the module takes, and its output's shape."""
    from flax import errors

    failures = []
    for channels in options:
        images = jax.ShapeDtypeStruct((2, *inputs.preprocessing.size, channels), jnp.float32)
        try:
            return channels, jax.eval_shape(apply, variables, images)
        except (errors.FlaxError, AssertionError, TypeError, ValueError) as error:
            failures.append(error)
    raise InputError(
        f"the module fails in inference ({one_line(failures[0])}); check input_size, and give "
        'any keywords that it needs, as in call={"train": False}'
    ) from failures[0]
