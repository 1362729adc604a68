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
    rule, inputs = _RULES.get(equation.primitive.name), [each.aval for each in equation.invars]
    plain = rule and all(
        each.aval.dtype == np.float32 for each in equation.invars + equation.outvars
    )
    if rule and plain and inputs[0].ndim == 4 and (ours := rule(*inputs, **equation.params)):
        (call,) = jax.make_jaxpr(jax.jit(ours))(*inputs).eqns
        return call.replace(invars=equation.invars, outvars=equation.outvars)
    changed = {k: new for k, old in equation.params.items() if (new := _rewritten(old)) is not old}
    return equation.replace(params=equation.params | changed) if changed else equation


def _padded(maps: Array, padding: Any, fill: float) -> tuple[Array, int]:
    """Our kernels pad all sides alike, so any excess is added here."""
    least = int(np.min(padding))
    return jnp.pad(
        maps, [*np.subtract(padding, least), (0, 0), (0, 0)], constant_values=fill
    ), least


def _convolution(x: Any, kernel: Any, **how: Any) -> Callable[..., Array] | None:
    (n, c, h, w), (o, i, kh, kw), (yn, yc, yh, yw) = how["dimension_numbers"]
    groups, (stride, other) = how["feature_group_count"], how["window_strides"]
    ones = (*how["lhs_dilation"], *how["rhs_dilation"], how["batch_group_count"])
    square = kernel.shape[kh] == kernel.shape[kw] and stride == other
    padded = 0 <= np.min(how["padding"]) < kernel.shape[kh]
    if not (
        square and padded and set(ones) == {1} and groups in {1} | {x.shape[c]} & {kernel.shape[o]}
    ):
        return None

    def ours(x: Array, kernel: Array) -> Array:
        maps, padding = _padded(x.transpose(h, w, n, c), how["padding"], 0)
        y = (conv if groups == 1 else depthwise)(
            maps, kernel.transpose(kh, kw, i, o), stride, padding
        )
        return jnp.moveaxis(y, range(4), (yh, yw, yn, yc))

    return ours


def _pooling(x: Any, **how: Any) -> Callable[..., Array] | None:
    sizes, strides, padding = (
        np.array(how[k]) for k in ("window_dimensions", "window_strides", "padding")
    )
    slid, rest = np.flatnonzero(sizes > 1), np.flatnonzero(sizes == 1)
    ones = {
        *how["base_dilation"],
        *how["window_dilation"],
        *strides[rest],
        *(padding[rest].ravel() + 1),
    }
    if (
        len(slid) != 2
        or ones != {1}
        or np.ptp(sizes[slid])
        or np.ptp(strides[slid])
        or padding.min() < 0
    ):
        return None

    def ours(x: Array) -> Array:
        maps, least = _padded(x.transpose(*slid, *rest), padding[slid], -np.inf)
        y = max_pool(maps, int(sizes.max()), int(strides.max()), least)
        return jnp.moveaxis(y, range(4), (*slid, *rest))

    return ours


_RULES: dict[str, Callable[..., Any]] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling,
}
