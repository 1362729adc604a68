"""How people see colours: contrast and difference, also with each kind of dichromacy."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

# On linear RGB, at full severity (Machado, Oliveira and Fernandes, 2009).
VISIONS = {
    "normal vision": np.eye(3),
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "tritanopia": [
        [1.255528, -0.076749, -0.178779],
        [-0.078411, 0.930809, 0.147602],
        [0.004733, 0.691367, 0.303900],
    ],
}
_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])

_FLARE = 0.05  # The stray light that WCAG adds to each luminance.

Colors = Float[ArrayLike, "*n 3"]  # sRGB in [0, 1].
_Broadcast = Float[ArrayLike, "*#n 3"]  # The same, in shapes that broadcast against each other.


def _linear(colors: Colors) -> Array:
    """Undoes sRGB's transfer function."""
    colors = jnp.asarray(colors)
    return jnp.where(colors <= 0.04045, colors / 12.92, ((colors + 0.055) / 1.055) ** 2.4)


def _mixed(matrix: np.ndarray, linear: Array) -> Array:
    """The matrix product, by scalar arithmetic, which every device does at full precision."""
    return sum((matrix[..., i] * linear[..., i, None] for i in range(3)), jnp.zeros(()))


def _perceived(colors: Colors) -> Float[Array, "*n visions 3"]:
    """The colours as each of `VISIONS` sees them, in linear RGB."""
    matrices = np.array(list(VISIONS.values()))
    return _mixed(matrices, _linear(colors)[..., None, :]).clip(0, 1)


def _luminance(colors: Colors) -> Float[Array, "*n visions"]:
    return _mixed(_XYZ[1:2], _perceived(colors))[..., 0]


def simulated(colors: Colors) -> Float[Array, "*n visions 3"]:
    """The colours as each of `VISIONS` sees them."""
    linear = _perceived(colors)
    return jnp.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def contrast(first: _Broadcast, second: _Broadcast) -> Float[Array, "*#n visions"]:
    """WCAG's contrast ratio, from 1 to 21, under each of `VISIONS`."""
    first_light = _luminance(first) + _FLARE
    second_light = _luminance(second) + _FLARE
    return jnp.maximum(first_light / second_light, second_light / first_light)


def difference(first: _Broadcast, second: _Broadcast) -> Float[Array, "*#n"]:
    """The distance in CIELAB (Delta E 1976): about 2 is just noticeable, and 100 black to white."""

    def compressed(colors: Colors) -> Array:
        """CIELAB's cube root of XYZ relative to white, which is a straight line near black."""
        xyz = _mixed(_XYZ / _XYZ.sum(1, keepdims=True), _linear(colors))
        return jnp.where(xyz > (6 / 29) ** 3, jnp.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29)

    x, y, z = jnp.moveaxis(compressed(first) - compressed(second), -1, 0)
    return jnp.sqrt((116 * y) ** 2 + (500 * (x - y)) ** 2 + (200 * (y - z)) ** 2)
