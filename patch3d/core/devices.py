"""Sharing work among all devices, of this host and of others.

Every process runs the same program on the same inputs. Examples are split among the devices
only within a compiled call, whose results are whole again on each.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

_AXIS = "examples"


def connect(hosts: str, index: int | None = None, count: int | None = None) -> None:
    """Joins other processes: those that JAX detects (`auto`), or at the first one's address."""
    try:
        if hosts == "auto":
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(
                hosts,
                count,
                index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", hosts),
            )
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"cannot join the other hosts: {error}") from None


def device_count() -> int:
    """One where the work is split already, or where the caller has chosen a device or a mesh."""
    chosen = jax.config.values["jax_default_device"] or not jax.sharding.get_abstract_mesh().empty
    return 1 if chosen else jax.device_count()


def _sharding(*axes: str) -> NamedSharding:
    mesh = Mesh(np.array(jax.devices()), (_AXIS,), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*axes))


def split(tree: Any) -> Any:
    """Within `jit`: lets the compiler split what follows along the leading axis."""
    return tree if device_count() == 1 else jax.lax.with_sharding_constraint(tree, _sharding(_AXIS))


def whole(tree: Any) -> Any:
    """A full copy on every device."""
    return tree if device_count() == 1 else _copied(tree)


@jax.jit
def _copied(tree: Any) -> Any:
    return jax.lax.with_sharding_constraint(tree, _sharding())


def filled(tree: Any, multiple: int) -> Any:
    """With the last example repeated until their number is a multiple of this."""

    def fill(x: jax.Array) -> jax.Array:
        return jnp.concatenate([x, jnp.repeat(x[-1:], -len(x) % multiple, axis=0)])

    return jax.tree.map(fill, tree)


def on_each_device(function: Callable[[Any], Any], tree: Any) -> Any:
    """Gives each device a part of `tree`'s examples, and joins their results end to end."""
    sharding = _sharding(_AXIS)
    specs = {"mesh": sharding.mesh, "in_specs": sharding.spec, "out_specs": sharding.spec}
    return whole(jax.shard_map(function, **specs, check_vma=False)(filled(tree, device_count())))  # type: ignore[call-overload]


def spread(function: Callable[[Any], Any], tree: Any) -> Any:
    """`function(tree)`, for a function that treats each example alone."""
    count = len(jax.tree.leaves(tree)[0])
    if device_count() == 1:
        return function(tree)
    return jax.tree.map(lambda leaf: leaf[:count], on_each_device(function, tree))


def greatest(*numbers: float) -> list[float]:
    """Each number's greatest value over the processes, so that all decide alike."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(0).tolist()
