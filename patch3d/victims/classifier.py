"""A classifier: a function from images in [0, 1] to logits, with what it needs to be fed."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.checks import as_float, check_images
from patch3d.core.color import luma
from patch3d.core.errors import InputError
from patch3d.core.kernels.rewrite import with_our_kernels
from patch3d.core.names import find_class
from patch3d.core.pytree import pytree, static
from patch3d.core.sharding import map_on_devices
from patch3d.core.windows import paste
from patch3d.victims.preprocessing import Preprocessing

WindowLogits = Callable[[Array, Array, Array], Array]
"""Maps windows (n, wh, ww, 3), offsets (n, 2) and source image indices (n,) to logits."""


@pytree
class Classifier:
    """A pytree, so that weights enter jitted functions as arguments, not as constants.

    Attributes:
        forward: Maps a batch of images to logits, normalisation included.
        class_names: One for each logit. Commas separate synonyms.
        preprocessing: Used by `load_images`.
        randomized: `forward` takes a key before the images.
        differentiable: It has gradients, as a quantised model may not.
    """

    forward: Partial
    class_names: tuple[str, ...] = static()
    preprocessing: Preprocessing = static()
    randomized: bool = static(default=False)
    differentiable: bool = static(default=True)
    deterministic: ClassVar[bool] = False  # Known to treat each image alone, and always alike.

    @staticmethod
    def from_function(
        function: Callable[..., Array],
        num_classes: int,
        class_names: Sequence[str] | None = None,
        preprocessing: Preprocessing | None = None,
        randomized: bool = False,
    ) -> "Classifier":
        """Wraps any JAX function from (n, h, w, 3) images in [0, 1] to (n, classes) logits.

        Give large weights as `jax.tree_util.Partial(apply, weights)`: weights
        that `function` closes over are compiled in as constants, at first use. A `randomized`
        function is called as `function(key, images)`. `preprocessing` says how photos are read
        for it; left out, they are resized and cropped to 224 pixels, as for ImageNet.
        """
        names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        if len(names) != num_classes or num_classes < 2:
            raise InputError(
                f"got num_classes={num_classes} and {len(names)} class names; "
                "give one name for each of at least two classes"
            )
        # A new wrapper is traced anew, so it sees today's values of what `function` closes over.
        wrapped = Partial(lambda *arguments: function(*arguments))
        forward = Partial(with_our_kernels, function if isinstance(function, Partial) else wrapped)
        return Classifier(forward, names, preprocessing or Preprocessing(), randomized)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def __call__(self, images: Float[ArrayLike, "n h w 3"]) -> Float[Array, "n classes"]:
        """Logits, computed in batches of bounded size. Works under `jit` and `grad`."""
        checked = check_images(images)
        return _batched_logits(self, checked, default_batch_size(checked.shape[1:3]))

    def logits(
        self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "n classes"]:
        """Logits of one batch, for use inside algorithms. With no key, any randomness is fixed."""
        keys = [jax.random.key(0) if key is None else key] if self.randomized else []
        logits = self.forward(*keys, self.model_input(images))
        if logits.shape != (len(images), self.num_classes):
            raise InputError(
                f"the classifier returned shape {logits.shape} for {len(images)} images; "
                f"it must return logits of shape {(len(images), self.num_classes)}"
            )
        return logits

    def model_input(self, images: Float[Array, "n h w c"]) -> Float[Array, "n h w _c"]:
        """The images as `forward` takes them: a one-channel model sees a colour image's luma."""
        if self.preprocessing.channels == 1 and images.shape[-1] == 3:
            return luma(images)
        return images

    def around(self, images: Float[Array, "m h w 3"]) -> WindowLogits:
        """Prepares to classify many copies of `images`, each with one window replaced."""
        return lambda windows, offsets, sources: self.logits(
            paste(images[sources], windows, offsets)
        )

    def logits_with(
        self,
        images: Float[Array, "n h w 3"],
        windows: Float[Array, "n wh ww 3"],
        offsets: Int[Array, "n 2"],
    ) -> Float[Array, "n classes"]:
        """Classifies each image with its window replaced; differentiable in `windows` only."""
        return self.logits(paste(jax.lax.stop_gradient(images), windows, offsets))

    def require_gradients(self, purpose: str, instead: str) -> None:
        if not self.differentiable:
            raise InputError(
                f"{purpose} needs gradients, which this model does not have; {instead}, "
                "or give the model in a form that has them"
            )

    def short_name(self, index: Any) -> str:
        """The first synonym of a class, or "NaN" for `top_class`'s -1."""
        return self.class_names[index].partition(",")[0] if index >= 0 else "NaN"

    def class_index(self, target: int | str) -> int:
        """Finds a class by index, by name or by one of its synonyms."""
        return find_class(self.class_names, target)


@jax.jit(static_argnums=2)
def _batched_logits(classifier: Classifier, images: Array, batch_size: int) -> Array:
    def logits(batch: Array) -> Array:
        return classifier.logits(as_float(batch))

    return map_on_devices(lambda some: map_batches(logits, some, batch_size), images)


def top_class(logits: Float[Array, "n classes"]) -> Int[Array, " n"]:
    """The prediction, or -1 where the logits are not numbers."""
    return jnp.where(jnp.isnan(logits).any(-1), -1, logits.argmax(-1))
