"""Calling NumPy functions from compiled programs, in a way that cannot leave a program waiting.

Two things would. `jax.pure_callback` copies its arguments to a CPU device, and a large copy is
queued on the thread pool that also runs CPU programs. With as many devices as cores, the callback
waits for the thread that it occupies. So on a CPU we read XLA's buffers in place.

And if one device raises an error, the others wait for it at their next exchange. So where devices
work on different examples, a failed call returns NaN, and all raise the error when they have ended.
"""

import atexit
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array

from patch3d.core.errors import InputError

EXAMPLES_AXIS = "examples"  # The mesh axis along which devices share work.
_FLAG = jax.ShapeDtypeStruct((), np.int32)

HostFunction = Callable[..., Sequence[np.ndarray]]


@dataclasses.dataclass
class _Failures:
    """Whether any program may call the host, and the error that the devices are yet to raise."""

    possible: bool = False
    pending: bool = False
    error: Exception = InputError("the model failed on another host; see that host's message")


_failures = _Failures()


def expect_host_calls() -> None:
    """Call this before tracing `call_host`. Until then, programs pay nothing for its errors."""
    if not _failures.possible:
        atexit.register(_forget_failed_programs)
        atexit.register(_await_running_programs)
        logging.getLogger("jax._src.callback").addFilter(_is_not_input_error)
    _failures.possible = True


def _await_running_programs() -> None:
    """An interrupted program runs on, and would abort Python by calling it as it shuts down.

    Devices take programs in order, so we wait for one more on all of them, and one on each.
    """
    local = jax.local_devices()
    mesh = jax.sharding.Mesh(np.array(local), EXAMPLES_AXIS)
    for placement in [jax.NamedSharding(mesh, jax.P(EXAMPLES_AXIS)), *local]:
        large_enough_to_queue = jax.device_put(np.zeros((len(local), 2**12), np.float32), placement)
        large_enough_to_queue.sum().block_until_ready()


def _forget_failed_programs() -> None:
    """At exit, JAX prints the error of each device's last host call again. So we make one more."""
    try:
        jax.effects_barrier()
    except jax.errors.JaxRuntimeError:
        for device in jax.local_devices():
            with jax.default_device(device):
                _callback(lambda zero: [zero], [_FLAG], jnp.int32(0))[0].block_until_ready()


def _is_not_input_error(record: logging.LogRecord) -> bool:
    """`pure_callback` logs a traceback besides raising the error."""
    return not (record.exc_info and isinstance(record.exc_info[1], InputError))


def call_host(
    function: HostFunction, results: Sequence[jax.ShapeDtypeStruct], *arguments: Array
) -> Sequence[Array]:
    """Computes `function(*arguments)` on the host. Under `vmap`, every array gains leading axes.

    The function gets NumPy arrays that are valid only until it returns, and must not use JAX.
    """
    if EXAMPLES_AXIS not in jax.sharding.get_abstract_mesh().manual_axes:
        return _callback(function, results, *arguments)
    rank = arguments[0].ndim

    def deferring_errors(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        if not _failures.pending:
            try:
                return function(*arrays)
            except Exception as error:
                _failures.error = error
                _failures.pending = True
        mapped = arrays[0].shape[: arrays[0].ndim - rank]
        return [_placeholder(mapped + result.shape, result.dtype) for result in results]

    return _callback(deferring_errors, results, *arguments)


def raise_together(tree: Any) -> Any:
    """Returns one device's results, unless a host call has failed on any: then all raise."""
    if not _failures.possible:
        return tree
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(tree) if not _is_key(leaf)]
    # Only the flow of data orders a program, so the check takes the results, and they take it.
    ended = jax.lax.stop_gradient(jnp.array([leaf.sum(dtype=np.float32) for leaf in leaves]))
    (failed,) = _callback(_take_failure, [_FLAG], ended)
    (passed,) = _callback(_raise_failure, [_FLAG], jax.lax.psum(failed, EXAMPLES_AXIS))
    return jax.tree.map(
        lambda leaf: leaf if _is_key(leaf) else jnp.where(passed, leaf, jnp.zeros_like(leaf)), tree
    )


def _take_failure(ended: np.ndarray) -> list[np.ndarray]:
    failed = _failures.pending
    if failed:
        _failures.pending = False
    return [np.full(ended.shape[:-1], failed, np.int32)]


def _raise_failure(failures: np.ndarray) -> list[np.ndarray]:
    if failures.any():
        raise _failures.error
    return [np.ones_like(failures)]


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)


def _placeholder(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full(shape, np.nan if np.issubdtype(dtype, np.floating) else 0, dtype)


def _callback(
    function: HostFunction, results: Sequence[jax.ShapeDtypeStruct], *arguments: Array
) -> Sequence[Array]:
    def in_place(context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        for output, value in zip(outputs, function(*map(np.asarray, buffers)), strict=True):
            np.asarray(output)[...] = value

    def through_copies(*arrays: Array) -> Sequence[Array]:
        """An accelerator's program leaves the CPU's thread pool free to make them."""
        return jax.pure_callback(
            lambda *copies: list(function(*map(np.asarray, copies))),
            list(results),
            *arrays,
            vmap_method="broadcast_all",
        )

    on_cpu = buffer_callback(in_place, list(results), vmap_method="broadcast_all")
    return jax.lax.platform_dependent(*arguments, cpu=on_cpu, default=through_copies)
