"""Digital threats: balls around the image, on the [0, 1] pixel scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from artifact_design.threats.threat import Example, Image, draw_noise
from patch3d.core.pytree import pytree


@pytree
class Linf:
    """No channel of any pixel moves by more than `epsilon`."""

    epsilon: float | Array

    @property
    def in_words(self) -> str:
        return f"Linf {255 * self.epsilon:.6g}/255"

    def size(self, delta: Array) -> Array:
        """The length of a change, in this norm."""
        return jnp.abs(delta).max()

    def direction(self, gradient: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.sign(gradient)

    def random_point(self, example: Example) -> Image:
        noise = draw_noise(jax.random.uniform, example, minval=-1)
        return self.project(example.image + self.epsilon * noise / self.size(noise), example)

    def project(self, point: Image, example: Example) -> Image:
        return point.clip(example.image - self.epsilon, example.image + self.epsilon).clip(0, 1)


@pytree
class L2:
    """The perturbation's Euclidean length is at most `epsilon`."""

    epsilon: float | Array

    @property
    def in_words(self) -> str:
        return f"L2 {self.epsilon:g}"

    def size(self, delta: Array) -> Array:
        """The length of a change, in this norm."""
        return jnp.linalg.norm(delta)

    def direction(self, gradient: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        # Rescaled first: a confident model's gradient is too small to square.
        scaled = gradient / jnp.maximum(jnp.abs(gradient).max(), 1e-37)
        return scaled / jnp.maximum(self.size(scaled), 1e-12)

    def random_point(self, example: Example) -> Image:
        noise = draw_noise(jax.random.normal, example)
        return self.project(example.image + self.epsilon * self.direction(noise), example)

    def project(self, point: Image, example: Example) -> Image:
        delta = point - example.image
        shrink = jnp.minimum(self.epsilon / jnp.maximum(self.size(delta), 1e-12), 1)
        return (example.image + delta * shrink).clip(0, 1)


Norm = Linf | L2
NORMS: dict[str, type[Norm]] = {"linf": Linf, "l2": L2}
