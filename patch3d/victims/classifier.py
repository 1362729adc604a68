"""A classifier: a victim whose outputs are one logit for each class."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from patch3d.core.errors import InputError
from patch3d.core.pytree import pytree
from patch3d.victims.jax_function import FAST, JaxFunction
from patch3d.victims.preprocessing import Preprocessing
from patch3d.victims.victim import Victim


@pytree
class Classifier(Victim[Array]):
    """Maps images (n, h, w, 3) in [0, 1] to logits (n, classes). `Victim` has the attributes."""

    @staticmethod
    def from_function(
        function: Callable[..., Array],
        num_classes: int,
        class_names: Sequence[str] | None = None,
        preprocessing: Preprocessing | None = None,
        randomized: bool = False,
        kernels: str = FAST,
    ) -> "Classifier":
        """Wraps any JAX function from (n, h, w, 3) images in [0, 1] to (n, classes) logits.

        Args:
            function: The model, with its normalisation inside. Give large weights as
                `jax.tree_util.Partial(apply, weights)`, because weights that it closes over are
                compiled in as constants, at first use.
            num_classes: The number of logits for each image.
            class_names: One for each class. Left out, the classes are named by their indices.
            preprocessing: How photos are read for it. Left out, they are resized and cropped to
                224 pixels, as for ImageNet.
            randomized: The function is called as `function(key, images)`.
            kernels: With `fast`, a CPU replaces the function's convolutions and poolings by
                faster ones, which round differently. With `as_written`, nothing is replaced.
        """
        names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        if len(names) != num_classes or num_classes < 2:
            raise InputError(
                f"got num_classes={num_classes} and {len(names)} class names; "
                "give one name for each of at least two classes"
            )
        if isinstance(function, Partial):
            forward = JaxFunction(function, kernels)
        else:
            # A new wrapper is traced anew, so it sees today's values of what it closes over.
            forward = JaxFunction(Partial(lambda *arguments: function(*arguments)), kernels)
        return Classifier(forward, names, preprocessing or Preprocessing(), randomized)

    def check_outputs(self, outputs: Array, count: int) -> None:
        if outputs.shape != (count, self.num_classes):
            raise InputError(
                f"the classifier returned shape {outputs.shape} for {count} images; "
                f"it must return logits of shape {(count, self.num_classes)}"
            )

    def decide(self, outputs: Float[Array, "n classes"]) -> Int[Array, " n"]:
        return top_class(outputs)


def top_class(logits: Float[Array, "*n classes"]) -> Int[Array, "*n"]:
    """The class with the greatest logit, or -1 where the logits are not numbers."""
    return jnp.where(jnp.isnan(logits).any(-1), -1, logits.argmax(-1))
