"""A victim: any model under attack, as a function from images to outputs."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.checks import as_float, check_images
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.names import find_class
from patch3d.core.pytree import pytree, static
from patch3d.core.sharding import map_on_devices
from patch3d.core.windows import paste
from patch3d.victims.preprocessing import Preprocessing

WindowedOutputs = Callable[[Array, Array, Array], Any]
"""Maps windows (n, wh, ww, c), offsets (n, 2) and source image indices (n,) to outputs."""


@pytree
class Victim[Outputs](abc.ABC):
    """Attacks never read a victim's outputs themselves. They hand them to a `Goal`.

    `Outputs` is a pytree of arrays of fixed shape, whose leading axis counts images.
    The victim is a pytree too, so that its weights enter jitted functions as arguments.

    Attributes:
        forward: Maps a batch of images in [0, 1] to outputs, normalisation included. It is
            itself a pytree, such as a `jax.tree_util.Partial`, whose leaves are the weights.
        class_names: One for each class. Commas separate synonyms.
        preprocessing: How `load_images` makes photos into its input.
        randomized: `forward` takes a key before the images.
        differentiable: It has gradients, as a quantised model may not.
        deterministic: It is known to treat each image alone, and always alike.
    """

    forward: Callable[..., Outputs]
    class_names: tuple[str, ...] = static()
    preprocessing: Preprocessing = static()
    randomized: bool = static(default=False)
    differentiable: bool = static(default=True)
    deterministic: ClassVar[bool] = False

    @abc.abstractmethod
    def check_outputs(self, outputs: Outputs, count: int) -> None:
        """Raises an `InputError` if `forward` returned the wrong shapes for `count` images."""

    @abc.abstractmethod
    def decide(self, outputs: Outputs) -> Array:
        """The prediction that a user of the model would take from each image's outputs."""

    def __call__(self, images: Float[ArrayLike, "n h w c"] | Any) -> Outputs:
        """The outputs, computed in batches of bounded size. Works under `jit` and `grad`.

        Args:
            images: Channels last, as floats in [0, 1] or as bytes.
        """
        checked = check_images(images)
        return _batched_outputs(self, checked, default_batch_size(checked.shape[1:3]))

    def outputs(self, images: Float[Array, "n h w c"], key: PRNGKeyArray | None = None) -> Outputs:
        """The outputs of one batch, for use in algorithms. With no key, any randomness is fixed."""
        inputs = self.model_input(images)
        if self.randomized:
            outputs = self.forward(jax.random.key(0) if key is None else key, inputs)
        else:
            outputs = self.forward(inputs)
        self.check_outputs(outputs, len(images))
        return outputs

    def model_input(self, images: Float[Array, "n h w c"]) -> Float[Array, "n h w _c"]:
        """The images as `forward` takes them: a one-channel model sees a colour image's luma."""
        if self.preprocessing.channels == 1 and images.shape[-1] == 3:
            return luma(images)
        return images

    def windowed(self, images: Float[Array, "m h w c"]) -> WindowedOutputs:
        """Prepares to run on many copies of `images`, each with one window replaced.

        A victim that knows its own layers overrides this, and recomputes only what changes.
        """

        def outputs(windows: Array, offsets: Array, sources: Array) -> Outputs:
            return self.outputs(paste(images[sources], windows, offsets))

        return outputs

    def outputs_with_windows(
        self,
        images: Float[Array, "n h w c"],
        windows: Float[Array, "n wh ww c"],
        offsets: Int[Array, "n 2"],
    ) -> Outputs:
        """Runs on each image with its own window replaced. Differentiable in `windows` only."""
        return self.outputs(paste(jax.lax.stop_gradient(images), windows, offsets))

    def require_gradients(self, purpose: str, instead: str) -> None:
        """Raises an error that names `purpose`, and what to do `instead`, if there are none."""
        if not self.differentiable:
            raise InputError(
                f"{purpose} needs gradients, which this model does not have; {instead}, "
                "or give the model in a form that has them"
            )

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def short_name(self, index: Any) -> str:
        """The first synonym of a class, or "NaN" for the index -1."""
        return self.class_names[index].partition(",")[0] if index >= 0 else "NaN"

    def class_index(self, target: int | str) -> int:
        """Finds a class by index, by name or by one of its synonyms."""
        return find_class(self.class_names, target)


@jax.jit(static_argnums=2)
def _batched_outputs(victim: Victim, images: Array, batch_size: int) -> Any:
    def of_batch(batch: Array) -> Any:
        return victim.outputs(as_float(batch))

    return map_on_devices(lambda shard: map_batches(of_batch, shard, batch_size), images)


def precise_outputs(victim: Victim, images: Any) -> Any:
    """The outputs on the host, at float32 precision, which accelerators do not use by default."""
    with jax.default_matmul_precision("float32"):
        return jax.tree.map(np.asarray, victim(images))


def predict(victim: Victim, images: Any) -> np.ndarray:
    """The predictions from `precise_outputs`."""
    return np.array(victim.decide(precise_outputs(victim, images)))
