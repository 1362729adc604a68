"""A classifier: a function from images in [0, 1] to logits, with what it needs to be fed."""

import dataclasses
import difflib
import hashlib
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from patch3d.core.batching import default_batch_size, map_batches
from patch3d.core.checks import as_float, check_images
from patch3d.core.devices import spread
from patch3d.core.errors import InputError
from patch3d.core.kernels.rewrite import with_our_kernels
from patch3d.core.pytree import pytree, static
from patch3d.core.windows import paste

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
CROP_MODES = ("center", "squash")
_LUMA_RED, _LUMA_BLUE = 0.299, 0.114  # ITU-R BT.601, as Pillow and torchvision make grey.

WindowLogits = Callable[[Array, Array, Array], Array]
"""Maps windows (n, wh, ww, 3), offsets (n, 2) and source image indices (n,) to logits."""


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes an input: resize to `size / crop_fraction`, then crop the centre.

    `crop_mode` is `center` to keep the photo's proportions, or `squash` to stretch it.
    `channels` is 3 for a model of RGB images, or 1 for a model of grey ones.
    """

    size: tuple[int, int] = (224, 224)
    crop_fraction: float = 0.875
    interpolation: str = "bilinear"
    crop_mode: str = "center"
    channels: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", tuple(self.size))
        if self.channels not in (1, 3):
            raise InputError(f"channels is {self.channels}; give 3 for RGB, or 1 for grey")
        if self.crop_mode not in CROP_MODES:
            raise InputError(f"crop_mode is {self.crop_mode!r}; give center or squash")
        if self.interpolation not in INTERPOLATIONS or not 0 < self.crop_fraction <= 1:
            raise InputError(
                f"got interpolation {self.interpolation!r} and crop fraction {self.crop_fraction}; "
                f"give one of {', '.join(INTERPOLATIONS)}, and a fraction in (0, 1]"
            )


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


def find_class(class_names: Sequence[str], target: int | str) -> int:
    """Finds a class by index, by name or by one of its synonyms.

    Where classes are named by numbers, a string is a name and an integer is an index.
    """
    numbered = any(name.isdecimal() for name in class_names)
    if not isinstance(target, str) or (target.strip().lstrip("-").isdecimal() and not numbered):
        if int(target) != float(target) or not 0 <= int(target) < len(class_names):
            raise InputError(
                f"target {target} is not a class; give a name or an index from 0 to "
                f"{len(class_names) - 1}"
            )
        return int(target)
    wanted = plain_name(target)
    synonyms = [[plain_name(s) for s in name.split(",")] for name in class_names]
    matches = [i for i, name in enumerate(class_names) if wanted == plain_name(name)]
    matches = matches or [i for i, names in enumerate(synonyms) if wanted in names]
    if len(matches) == 1:
        return matches[0]
    if matches:
        options = " or ".join(f"{i} ({class_names[i]})" for i in matches)
        raise InputError(f"target {target!r} names several classes; give the index: {options}")
    close = difflib.get_close_matches(wanted, {s for names in synonyms for s in names})
    hint = (
        f"did you mean {' or '.join(map(repr, close))}?"
        if close
        else f"they begin with {class_names[:3]}"
    )
    raise InputError(f"target {target!r} is not one of the classes; {hint}")


@jax.jit(static_argnums=2)
def _batched_logits(classifier: Classifier, images: Array, batch_size: int) -> Array:
    def logits(batch: Array) -> Array:
        return classifier.logits(as_float(batch))

    return spread(lambda some: map_batches(logits, some, batch_size), images)


def luma(colors: Float[ArrayLike, "*n 3"]) -> Float[Array, "*n 1"]:
    """The grey that a one-channel camera sees. Black and white stay exact."""
    red, green, blue = jnp.split(jnp.asarray(colors), 3, -1)
    return green + _LUMA_RED * (red - green) + _LUMA_BLUE * (blue - green)


def top_class(logits: Float[Array, "n classes"]) -> Int[Array, " n"]:
    """The prediction, or -1 where the logits are not numbers."""
    return jnp.where(jnp.isnan(logits).any(-1), -1, logits.argmax(-1))


def plain_name(name: str) -> str:
    """The form in which names compare: without case, spacing or leading zeros."""
    words = " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())
    return str(int(words)) if words.isdecimal() else words


def digest(tree: Any) -> str:
    """The SHA-256 of a pytree's arrays, such as a classifier's weights."""
    state = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        state.update(np.ascontiguousarray(leaf).data)
    return state.hexdigest()
