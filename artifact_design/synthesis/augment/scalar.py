"""The type of an augmentation's parameter."""

from jaxtyping import Array, Float

Scalar = float | Float[Array, ""]
