"""Classifiers of the built-in architectures, on the fast path."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from patch3d.core.errors import InputError
from patch3d.core.kernels.maps import Maps, to_maps
from patch3d.core.pytree import pytree, static
from patch3d.core.windows import paste
from patch3d.models.description import Inputs
from patch3d.models.networks.architectures import ARCHITECTURES
from patch3d.models.networks.folded import Folded, Variables, Weights, fold
from patch3d.models.networks.layers import Layers
from patch3d.models.networks.windowed import Recording, Window, Windowed
from patch3d.victims.classifier import Classifier
from patch3d.victims.victim import WindowedOutputs


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """Everything about a model of a built-in architecture but its weights.

    Attributes:
        architecture: A name in `ARCHITECTURES`.
        inputs: Its classes, and what it expects of an image.
    """

    architecture: str
    inputs: Inputs

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise InputError(
                f"architecture {self.architecture!r} is not built in; "
                f"choose one of {', '.join(ARCHITECTURES)}"
            )

    def maps(self, images: Float[Array, "n h w c"]) -> Maps:
        """The first layer's input."""
        return to_maps(self.inputs.normalize(images))

    def run(self, layers: Layers, normalized: Any) -> Any:
        """The architecture's logits under the given layer operations."""
        return ARCHITECTURES[self.architecture](layers, normalized, len(self.inputs.class_names))


@pytree
class FoldedModel:
    """Folded weights with their `ModelSpec`: a function from images to logits."""

    weights: Weights
    spec: ModelSpec = static()

    def __call__(self, images: Array) -> Array:
        return self.spec.run(Folded(self.weights), self.spec.maps(images))


@pytree
class Network(Classifier):
    """A classifier that recomputes only the activations that a window changes."""

    forward: FoldedModel
    deterministic = True

    @staticmethod
    def from_variables(spec: ModelSpec, variables: Variables) -> "Network":
        """The inference-mode classifier of trainable variables."""
        weights = fold(ARCHITECTURES[spec.architecture], variables, len(spec.inputs.class_names))
        return Network(
            FoldedModel(weights, spec), spec.inputs.class_names, spec.inputs.preprocessing
        )

    @property
    def model(self) -> FoldedModel:
        """Its layers and weights."""
        return self.forward

    def windowed(self, images: Float[Array, "m h w c"]) -> WindowedOutputs:
        return self._windowed(images, replay=False)

    def outputs_with_windows(
        self,
        images: Float[Array, "n h w c"],
        windows: Float[Array, "n wh ww c"],
        offsets: Int[Array, "n 2"],
    ) -> Float[Array, "n classes"]:
        # An image seen once is cheapest with a dense forward and a windowed backward pass.
        edited = jax.lax.stop_gradient(paste(images, windows, offsets))
        return self._windowed(edited, replay=True)(windows, offsets, jnp.arange(len(images)))

    def _windowed(self, images: Array, replay: bool) -> WindowedOutputs:
        model = self.model
        recording = Recording(model.weights)
        normalized = model.spec.maps(self.model_input(images))
        model.spec.run(recording, normalized)

        def logits(windows: Array, offsets: Array, sources: Array) -> Array:
            layers = Windowed(model.weights, recording.maps, sources, replay)
            edits = model.spec.maps(self.model_input(windows))
            return model.spec.run(layers, Window(edits, offsets, normalized))

        return logits


def built_in(classifier: Classifier, purpose: str) -> FoldedModel:
    """The classifier's layers and weights, which only the built-in architectures reveal."""
    if not isinstance(classifier, Network):
        raise InputError(
            f"{purpose} needs a model of a built-in architecture: {', '.join(ARCHITECTURES)}"
        )
    return classifier.model
