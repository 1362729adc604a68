"""A linear function with a hand-written transpose, for both modes of differentiation.

`jax.custom_vjp` can give a function a fast gradient, but then refuses `jax.jvp`. So we write a
`jax.custom_jvp` rule, and compute its tangent with `linear_map`. Forward mode runs the map, and
reverse mode runs only its transpose. JAX's own `linear_call` does the same, but not under `vmap`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

LinearFunction = Callable[..., Array]
"""Called as `function(x, *constants)`, and linear in `x`. It closes over no traced value."""


def linear_map(
    x: Array, *constants: Array, apply: LinearFunction, transposed: LinearFunction
) -> Array:
    """Returns `apply(x, *constants)`, whose transpose is `transposed(y, *constants)`.

    It has no derivative with respect to the constants.
    """
    return _primitive.bind(x, *constants, apply=apply, transposed=transposed)


def _evaluate(*operands: Array, apply: LinearFunction, transposed: LinearFunction) -> Array:
    return apply(*operands)


def _result_type(*types: Any, apply: LinearFunction, transposed: LinearFunction) -> Any:
    (result,) = jax.make_jaxpr(apply)(*types).out_avals
    return result


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], **functions: LinearFunction
) -> tuple[Array, Array]:
    x, *constants = operands
    tangent, *constants_tangents = tangents
    if not all(isinstance(other, ad.Zero) for other in constants_tangents):
        raise NotImplementedError("a linear map has no derivative with respect to its constants")
    return linear_map(x, *constants, **functions), linear_map(tangent, *constants, **functions)


def _transpose(
    cotangent: Any, x: Any, *constants: Array, apply: LinearFunction, transposed: LinearFunction
) -> list[Array | None]:
    for_x = None if isinstance(cotangent, ad.Zero) else transposed(cotangent, *constants)
    return [for_x, *(None for _ in constants)]


def _vmapped(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    apply: LinearFunction,
    transposed: LinearFunction,
) -> tuple[Array, int]:
    x, *constants = operands
    x_axis, *constants_axes = axes
    if x_axis is None:
        pairs = zip(operands, axes, strict=True)
        count = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
        x = batching.bdim_at_front(x, None, count)
        x_axis = 0
    in_axes = (x_axis, *constants_axes)
    y_axis = _natural_axis(jax.vmap(apply, in_axes), x, *constants)
    y = linear_map(
        x,
        *constants,
        apply=jax.vmap(apply, in_axes, out_axes=y_axis),
        transposed=jax.vmap(transposed, (y_axis, *constants_axes), out_axes=x_axis),
    )
    return y, y_axis


def _natural_axis(vmapped: LinearFunction, *operands: Array) -> int:
    """Where the mapped axis lies before `vmap` moves it to the front. Any other costs a copy."""
    equations = jax.make_jaxpr(vmapped)(*operands).eqns
    if equations and equations[-1].primitive is jax.lax.transpose_p:
        return int(equations[-1].params["permutation"][0])
    return 0


_primitive = Primitive("linear_map")
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result_type)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=False))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmapped
