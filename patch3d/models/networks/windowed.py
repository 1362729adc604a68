"""Inference on images that differ from known ones only inside a window.

A small edit changes a small window of each early feature map. These layer
operations carry only that window, take its surroundings from a recorded pass,
and go dense once the window fills the map.

Both passes run the same architecture, so the n-th operation here meets the n-th recorded map.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.maps import Maps, unfused
from patch3d.core.kernels.pool import max_pool
from patch3d.core.linear import linear_map
from patch3d.models.networks.folded import Folded, Weights
from patch3d.models.networks.layers import conv_padding, pool_padding


class Recording(Folded):
    """Dense inference that lists every map. Under `jit`, unused ones are not kept."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.maps: list[Array] = []

    def _keep(self, x: Array) -> Array:
        self.maps.append(x)
        return x

    def conv(self, *args: Any, **kwargs: Any) -> Array:
        return self._keep(super().conv(*args, **kwargs))

    def depthwise(self, *args: Any, **kwargs: Any) -> Array:
        return self._keep(super().depthwise(*args, **kwargs))

    def relu(self, x: Array, cap: float | None = None) -> Array:
        return self._keep(super().relu(x, cap))

    def add(self, x: Array, y: Array) -> Array:
        return self._keep(super().add(x, y))

    def max_pool(self, x: Array, size: int, stride: int) -> Array:
        return self._keep(super().max_pool(x, size, stride))


class Window(NamedTuple):
    """Feature maps that equal `recorded` except for `values` at `offsets` (row, column)."""

    values: Float[Array, "wh ww n c"]
    offsets: Int[Array, "n 2"]
    recorded: Float[Array, "h w m c"]

    @property
    def fills_map(self) -> bool:
        return self.values.shape[:2] == self.recorded.shape[:2]


def _cut(
    maps: Maps, sources: Int[Array, " n"], starts: Int[Array, "n 2"], shape: tuple[int, ...]
) -> tuple[Maps, Array]:
    """Windows of `shape` at `starts` in the images `sources`, and which positions lie inside."""
    height, width, images, channels = maps.shape
    rows = jnp.arange(shape[0])[:, None, None] + starts[:, 0]
    cols = jnp.arange(shape[1])[:, None] + starts[:, 1]
    inside = (rows >= 0) & (rows < height) & (cols >= 0) & (cols < width)
    index = jnp.where(inside, (rows * width + cols) * images + sources, 0)
    positions = maps.reshape(-1, channels)
    windows = positions.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return windows, inside[..., None]


@jax.custom_jvp
def _over(behind: Maps, values: Maps, starts: Int[Array, "n 2"]) -> Maps:
    """The part of `values` at `starts`, with the constant `behind` where that leaves them."""

    def merged() -> Maps:
        shifted, inside = _cut(values, jnp.arange(len(starts)), starts, behind.shape[:2])
        return jnp.where(inside, shifted, behind)

    return unfused(merged, behind)  # With the next reshape, the loop would not vectorise.


@_over.defjvp
def _over_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    """The gradient is the opposite shift. Left to itself, it would be a slow scatter."""
    behind, values, starts = primals
    _, values_tangent, _ = tangents
    region_shape = behind.shape
    window_shape = values.shape

    def shift(tangent: Array, starts: Array) -> Array:
        return _over(jnp.zeros(region_shape, tangent.dtype), tangent, starts)

    def shift_back(slopes: Array, starts: Array) -> Array:
        return _over(jnp.zeros(window_shape, slopes.dtype), slopes, -starts)

    region = _over(behind, values, starts)
    return region, linear_map(values_tangent, starts, apply=shift, transposed=shift_back)


@jax.custom_jvp
def _known(value: Array, expression: Array) -> Array:
    """`value`, with the derivative of `expression`, whose own value is then never computed."""
    return value


_known.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


class Windowed:
    """Layer operations on `Window`s, beside the maps of a `Recording`.

    Args:
        weights: Folded weights.
        maps: The recorded maps of `m` images.
        sources: For each window, the image that it lies in.
        replay: The recorded images already hold the windows. Values then come
            from the recording, and only the derivatives are computed here.
    """

    def __init__(
        self, weights: Weights, maps: list[Array], sources: Int[Array, " n"], replay: bool
    ) -> None:
        self.weights = weights
        self.dense_layers = Folded(weights)
        self.sources = sources
        self.replay = replay
        self.maps: Iterator[Array] = iter(maps)

    def conv(
        self, x: Window, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Window:
        return self._filter(conv, x, name, size, stride)

    def depthwise(
        self, x: Window, name: str, norm: str, features: int, size: int, stride: int = 1
    ) -> Window:
        return self._filter(depthwise, x, name, size, stride)

    def _filter(
        self, convolve: Callable[..., Array], x: Window, name: str, size: int, stride: int
    ) -> Window:
        kernel, bias = self.weights[name]

        def filtered(maps: Array, pad: int) -> Array:
            return convolve(maps, kernel, stride, pad) + bias

        return self._slide(x, filtered, size, stride, pad=conv_padding(size), fill=0.0)

    def max_pool(self, x: Window, size: int, stride: int) -> Window:
        def pooled(maps: Array, pad: int) -> Array:
            return max_pool(maps, size, stride, pad)

        return self._slide(x, pooled, size, stride, pad=pool_padding(size), fill=-jnp.inf)

    def relu(self, x: Window | Array, cap: float | None = None) -> Window | Array:
        if not isinstance(x, Window):
            return self.dense_layers.relu(x, cap)
        return self._window(self.dense_layers.relu(x.values, cap), x.offsets, next(self.maps))

    def add(self, x: Window, y: Window) -> Window:
        # The branch sees at least what its shortcut sees, so every change lies in its window.
        shortcut = self._whole(y) if x.fills_map else self._region(y, x.offsets, x.values.shape[:2])
        return self._window(x.values + shortcut, x.offsets, next(self.maps))

    def average(self, x: Window) -> Array:
        return self._whole(x).mean((0, 1))

    def dense(self, x: Window | Array, name: str, features: int) -> Array:
        maps = self._whole(x) if isinstance(x, Window) else x
        return self.dense_layers.dense(maps, name, features)

    def _whole(self, x: Window) -> Array:
        """The edited maps in full."""
        if x.fills_map:
            return x.values
        return self._region(x, jnp.zeros_like(x.offsets), x.recorded.shape[:2])

    def _window(self, values: Array, offsets: Array, recorded: Array) -> Window:
        """An operation's result. In a replay, `values` supply only the derivatives."""
        window = Window(values, offsets, recorded)
        if not self.replay:
            return window
        if not window.fills_map:
            recorded, _ = _cut(recorded, self.sources, offsets, values.shape[:2])
        return window._replace(values=_known(recorded, values))

    def _region(
        self, x: Window, starts: Array, shape: tuple[int, ...], fill: float | None = None
    ) -> Array:
        """Cuts `shape` at `starts` out of the edited maps. To pass their edges, give a `fill`."""
        recorded, inside = _cut(x.recorded, self.sources, starts, shape)
        behind = recorded if fill is None else jnp.where(inside, recorded, fill)
        return _over(behind, x.values, starts - x.offsets)

    def _slide(
        self,
        x: Window,
        apply: Callable[[Array, int], Array],
        size: int,
        stride: int,
        pad: int,
        fill: float,
    ) -> Window:
        """Applies a sliding operation to the outputs whose receptive field meets the window."""
        recorded = next(self.maps)
        if size == stride == 1:
            return self._window(apply(x.values, 0), x.offsets, recorded)
        map_shape = recorded.shape[:2]
        # The most outputs that a window of this size can change, wherever it lies.
        shape = tuple(
            min((length + size - 2) // stride + 1, limit)
            for length, limit in zip(x.values.shape[:2], map_shape, strict=True)
        )
        if shape == map_shape:
            return self._window(apply(self._whole(x), pad), jnp.zeros_like(x.offsets), recorded)
        first_changed = -((size - 1 - pad - x.offsets) // stride)  # A division that rounds up.
        offsets = jnp.clip(first_changed, 0, jnp.array(map_shape) - jnp.array(shape))
        read_shape = tuple((length - 1) * stride + size for length in shape)
        inputs = self._region(x, offsets * stride - pad, read_shape, fill if pad else None)
        return self._window(apply(inputs, 0), offsets, recorded)
