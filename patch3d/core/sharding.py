"""Sharing work among all devices, of this host and of others.

Every process runs the same program on the same inputs. Examples are split among the devices
within a compiled call, whose results every process can read.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from patch3d.core.host_calls import EXAMPLES_AXIS, raise_together


def device_count() -> int:
    """One where the work is split already, or where the caller has chosen a device or a mesh."""
    chosen = jax.config.values["jax_default_device"] or not jax.sharding.get_abstract_mesh().empty
    return 1 if chosen else jax.device_count()


def _sharding(*axes: str | None) -> NamedSharding:
    mesh = Mesh(np.array(jax.devices()), (EXAMPLES_AXIS,), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*axes))


def shard(tree: Any) -> Any:
    """Within `jit`: lets the compiler split what follows along the leading axis."""
    if device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, _sharding(EXAMPLES_AXIS))


def replicate(tree: Any) -> Any:
    """A full copy on every device."""
    return tree if device_count() == 1 else _copied(tree)


@jax.jit
def _copied(tree: Any) -> Any:
    return jax.lax.with_sharding_constraint(tree, _sharding())


def pad_to_multiple(tree: Any, multiple: int, axis: int = 0) -> Any:
    """With the last example repeated until their number is a multiple of this."""

    def fill(x: jax.Array) -> jax.Array:
        last = jax.lax.index_in_dim(x, -1, axis)
        return jnp.concatenate([x, jnp.repeat(last, -x.shape[axis] % multiple, axis)], axis)

    return jax.tree.map(fill, tree)


def on_each_device(function: Callable[[Any], Any], tree: Any, axis: int = 0) -> Any:
    """Gives each device a part of `tree`'s examples, and joins their results end to end."""
    sharding = _sharding(*[None] * axis, EXAMPLES_AXIS)
    on_parts = jax.shard_map(
        lambda part: raise_together(function(part)),
        mesh=sharding.mesh,
        in_specs=sharding.spec,
        out_specs=sharding.spec,
        check_vma=False,
    )
    return on_parts(pad_to_multiple(tree, device_count(), axis))


def map_shards(function: Callable[[Any], Any], tree: Any, axis: int = 0) -> Any:
    """`function(tree)`, for a function that treats each example alone. The result stays split."""
    count = jax.tree.leaves(tree)[0].shape[axis]
    if count == 1 or device_count() == 1:
        return function(tree)
    results = on_each_device(function, tree, axis)
    return jax.tree.map(lambda leaf: jax.lax.slice_in_dim(leaf, 0, count, axis=axis), results)


def map_on_devices(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_shards`, with a result that every process can read. A single one can read the parts."""
    results = map_shards(function, tree)
    return replicate(results) if jax.process_count() > 1 else results


def round_robin_order(wanted: np.ndarray) -> np.ndarray:
    """Rows in an order that gives each device an equal part, with its share of `wanted` first.

    Row -1 fills the last places.
    """
    order = np.argsort(~wanted, kind="stable")
    order = np.pad(order, (0, -len(order) % device_count()), constant_values=-1)
    return order.reshape(-1, device_count()).T.ravel()


def max_over_hosts(*numbers: float) -> list[float]:
    """Each number's greatest value over the processes, so that all decide alike."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(0).tolist()
