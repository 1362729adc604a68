"""Running a function over many examples in bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from patch3d.core.sharding import device_count, on_each_device, pad_to_multiple, replicate

MAX_BYTES_IN_MEMORY = 8 * 2**30
"""The most that one set of images may take in memory. Larger sets are streamed or refused."""

_PIXELS_IN_CACHE = 2**17  # A CPU's batch has up to twice this many, within these limits:
_LEAST_CPU_BATCH_SIZE = 8
_MOST_CPU_BATCH_SIZE = 64
_MOST_CPU_BATCHES = 16  # In one batch of an accelerator.
# Of its memory, for each of them: twice what ViT-B's gradient takes for 8 images of 224 pixels.
_BYTES_PER_CPU_BATCH = 3 * 2**29


def device_memory() -> float:
    """The bytes that JAX may use on this host's smallest device; infinite if none has a limit."""
    statistics = [device.memory_stats() or {} for device in jax.local_devices()]
    return min(of_device.get("bytes_limit", math.inf) for of_device in statistics)


def default_batch_size(shape: tuple[int, ...]) -> int:
    """A batch of images of this height and width: cache-sized on a CPU, large elsewhere.

    On an accelerator it is halved until it suits the card's memory.
    """
    fitting = _PIXELS_IN_CACHE // math.prod(shape)
    size = min(max(2 ** fitting.bit_length(), _LEAST_CPU_BATCH_SIZE), _MOST_CPU_BATCH_SIZE)
    if jax.default_backend() == "cpu":
        return size
    multiple = np.clip(device_memory() / _BYTES_PER_CPU_BATCH, 1, _MOST_CPU_BATCHES)
    return size * 2 ** int(math.log2(multiple))


def even_batch_size(count: int, limit: int) -> int:
    """The size, at most `limit`, that splits `count` examples with the least padding."""
    return math.ceil(count / math.ceil(count / limit))


def index_blocks(count: int, size: int) -> Iterator[np.ndarray]:
    """The indices below `count`, `size` at a time. The last index repeats, to keep one shape."""
    for start in range(0, count, size):
        yield np.minimum(np.arange(start, start + size), count - 1)


def prefetched[T](start: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Any]]:
    """Each item with its result, where `start` loads an item and dispatches it to the device.

    The next item is loaded while the device works on this one, and none further ahead.
    """
    running: list[tuple[T, Any]] = []
    for item in items:
        running.append((item, start(item)))
        if len(running) > 1:
            yield jax.block_until_ready(running.pop(0))
    yield from running


def in_batches(tree: Any, batch_size: int) -> Any:
    """Splits the leading axis into (batches, batch_size), repeating the last example to fill."""
    return jax.tree.map(
        lambda x: x.reshape(-1, batch_size, *x.shape[1:]), pad_to_multiple(tree, batch_size)
    )


def sum_over_batches(function: Callable[[Any, jax.Array], Any], tree: Any, limit: int) -> Any:
    """The sum of `function(batch, real)` over batches of at most `limit`, on all devices.

    `real` is 1 for each example, and 0 for the copies that fill the last batch. With fewer
    examples than devices, it is left to `function` to use them.
    """
    function = jax.jit(function)  # So that it is traced once.
    count = len(jax.tree.leaves(tree)[0])
    parts = device_count() if count >= device_count() else 1
    size = even_batch_size(math.ceil(count / parts), limit)

    def total(examples: Any) -> Any:
        batches = in_batches(examples, size)
        shapes = jax.eval_shape(function, *jax.tree.map(lambda leaf: leaf[0], batches))

        def add(so_far: Any, batch_and_real: Any) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, so_far, function(*batch_and_real)), None

        result, _ = lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), batches)
        return result

    def total_as_row(examples: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], total(examples))

    real = np.pad(np.ones(count, np.float32), (0, -count % (parts * size)))
    examples = pad_to_multiple(tree, parts * size), real
    if parts == 1:
        return total(examples)
    by_device = on_each_device(total_as_row, examples)
    return jax.tree.map(lambda leaf: leaf.sum(0), replicate(by_device))


def map_batches(function: Callable[[Any], Any], tree: Any, batch_size: int) -> Any:
    """Applies a batched `function` along the leading axis, compiling it for one shape."""
    count = len(jax.tree.leaves(tree)[0])
    if count <= batch_size:
        return function(tree)
    results = lax.map(function, in_batches(tree, even_batch_size(count, batch_size)))
    return jax.tree.map(lambda y: lax.collapse(y, 0, 2)[:count], results)
