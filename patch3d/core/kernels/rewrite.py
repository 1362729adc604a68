"""Giving any JAX function our convolution and pooling, in place of XLA's slow ones on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array

from patch3d.core.kernels.conv import conv, depthwise
from patch3d.core.kernels.pool import max_pool


def with_our_kernels(function: Callable[..., Array], *arguments: Any) -> Array:
    """`function(*arguments)`. Operations that ours do not cover stay as they are."""
    if jax.default_backend() != "cpu":
        return function(*arguments)
    traced, shape = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = core.jaxpr_as_fun(_rewritten(traced))(*arguments)
    return jax.tree.unflatten(jax.tree.structure(shape), results)


def _rewritten(value: Any) -> Any:
    """Also within `jit`, loops and branches, whose programs are parameters of an equation."""
    if hasattr(value, "eqns") and getattr(value, "jaxpr", value) is value:
        equations = list(map(_equation, value.eqns))
        same = all(new is old for new, old in zip(equations, value.eqns, strict=True))
        return value if same else value.replace(eqns=equations)
    if isinstance(value, core.ClosedJaxpr):
        inner = _rewritten(value.jaxpr)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if type(value) is tuple and any(isinstance(part, core.ClosedJaxpr) for part in value):
        return tuple(map(_rewritten, value))
    return value


def _equation(equation: Any) -> Any:
    if ours := _replacement(equation):
        inputs = [variable.aval for variable in equation.invars]
        (call,) = jax.make_jaxpr(jax.jit(ours))(*inputs).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)
    params = {name: _rewritten(value) for name, value in equation.params.items()}
    same = all(params[name] is value for name, value in equation.params.items())
    return equation if same else equation.replace(params=params)


def _replacement(equation: Any) -> Callable[..., Array] | None:
    """Our function for an operation on float32 maps, if we have one."""
    rule = _RULES.get(equation.primitive.name)
    if rule is None:
        return None
    inputs = [variable.aval for variable in equation.invars]
    outputs = [variable.aval for variable in equation.outvars]
    if inputs[0].ndim != 4 or any(array.dtype != np.float32 for array in inputs + outputs):
        return None
    return rule(*inputs, **equation.params)


def _padded(maps: Array, padding: Any, fill: float) -> tuple[Array, int]:
    """Our kernels pad all sides alike, so any excess is added here."""
    least = int(np.min(padding))
    excess = [*np.subtract(padding, least), (0, 0), (0, 0)]
    return jnp.pad(maps, excess, constant_values=fill), least


def _convolution(x: Any, kernel: Any, **params: Any) -> Callable[..., Array] | None:
    """Covers square kernels without dilation, over all channels or over each alone."""
    x_axes, kernel_axes, y_axes = params["dimension_numbers"]
    x_images, x_channels, x_rows, x_cols = x_axes
    kernel_features, kernel_channels, kernel_rows, kernel_cols = kernel_axes
    y_images, y_channels, y_rows, y_cols = y_axes
    size = kernel.shape[kernel_rows]
    stride, stride_across = params["window_strides"]
    groups = params["feature_group_count"]

    is_square = size == kernel.shape[kernel_cols] and stride == stride_across
    is_dilated = {*params["lhs_dilation"], *params["rhs_dilation"]} != {1}
    is_depthwise = groups == x.shape[x_channels] == kernel.shape[kernel_features]
    is_grouped = params["batch_group_count"] != 1 or not (groups == 1 or is_depthwise)
    if is_dilated or is_grouped or not is_square or not 0 <= np.min(params["padding"]) < size:
        return None

    def ours(x: Array, kernel: Array) -> Array:
        maps = x.transpose(x_rows, x_cols, x_images, x_channels)
        maps, padding = _padded(maps, params["padding"], 0)
        kernel = kernel.transpose(kernel_rows, kernel_cols, kernel_channels, kernel_features)
        convolve = conv if groups == 1 else depthwise
        y = convolve(maps, kernel, stride, padding)
        return jnp.moveaxis(y, range(4), (y_rows, y_cols, y_images, y_channels))

    return ours


def _pooling(x: Any, **params: Any) -> Callable[..., Array] | None:
    """Covers square windows without dilation, which leave the other two axes alone."""
    sizes = np.array(params["window_dimensions"])
    strides = np.array(params["window_strides"])
    padding = np.array(params["padding"])
    pooled = np.flatnonzero(sizes > 1)
    others = np.flatnonzero(sizes == 1)

    is_square = len(pooled) == 2 and np.ptp(sizes[pooled]) == np.ptp(strides[pooled]) == 0
    is_dilated = {*params["base_dilation"], *params["window_dilation"]} != {1}
    changes_others = (strides[others] != 1).any() or padding[others].any()
    if is_dilated or changes_others or not is_square or padding.min() < 0:
        return None

    def ours(x: Array) -> Array:
        maps, least = _padded(x.transpose(*pooled, *others), padding[pooled], -np.inf)
        y = max_pool(maps, int(sizes.max()), int(strides.max()), least)
        return jnp.moveaxis(y, range(4), (*pooled, *others))

    return ours


_RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling,
}
