"""Checks every jaxtyping annotation of the two packages while the tests run.

`pyproject.toml` gives `checked` to jaxtyping's import hook. It checks shapes and kinds of dtype,
and takes NumPy's arrays, JAX's and tracers alike, as the packages' functions do.
"""

import functools
import inspect
import types
import typing

import jaxtyping

# The hook's name for a function's result, when it passes that as one more argument.
_RESULT = "ret0"


def checked(function):
    """jaxtyping calls this on stand-ins with a function's signature, before and after the call.

    Only the second checks, so that a function can refuse a wrong argument with its own error.
    """
    signature = inspect.signature(function)
    # A pytree's fields are annotated for one example, and gain leading axes in a batch.
    if _RESULT not in signature.parameters or function.__name__ == "__init__":
        return function
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations[_RESULT] = signature.return_annotation
    expected = {name: kinds for name in annotations if (kinds := _array_types(annotations[name]))}
    if not expected:
        return function

    @functools.wraps(function)
    def check(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            is_array = hasattr(value, "shape") and hasattr(value, "dtype")
            if is_array and name in expected and not isinstance(value, expected[name]):
                raise TypeError(f"{name} is {value.dtype}{list(value.shape)}")

    return check


def _array_types(annotation):
    """The annotation's array types, each for any library's arrays. Empty if it admits anything."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    if typing.Any in options:
        return ()
    return tuple(
        option.dtype[typing.Any, option.dim_str]
        for option in options
        if isinstance(option, type) and issubclass(option, jaxtyping.AbstractArray)
    )
