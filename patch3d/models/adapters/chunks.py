"""Feeding a model batches of the sizes that it can take."""

import dataclasses
import sys
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Chunks:
    """Cuts a batch into chunks, and learns from failures which sizes to avoid.

    A model may run out of memory on a large batch, squeeze a batch of one away, or take only one
    size. After a failure, the next try is nearer to a size that has worked.

    Attributes:
        working: A size that the model has taken.
        smallest, largest: The limits that have been learnt.
    """

    working: int
    smallest: int = 1
    largest: int = sys.maxsize

    def map[T](
        self,
        function: Callable[..., T],
        *arrays: np.ndarray,
        final: tuple[type[Exception], ...] = (),
    ) -> list[tuple[int, T]]:
        """Each chunk's count of real rows, with its result. Copies of its last row fill a chunk.

        An error of a type in `final` is raised at once, and any other if no size is left to try.
        """
        results: list[tuple[int, T]] = []
        smallest = self.smallest
        largest = self.largest
        done = 0
        while done < len(arrays[0]):
            count = min(len(arrays[0]) - done, largest)
            size = max(count, smallest)
            chunks = [padded(array[done : done + count], size) for array in arrays]
            try:
                results.append((count, function(*chunks)))
                done += count
            except final:
                raise
            except Exception:  # Other runtimes, and users' modules, may raise anything.
                if size > self.working:
                    largest = max(size // 2, self.working)
                elif size < self.working:
                    smallest = self.working
                else:
                    raise
        self.smallest = smallest
        self.largest = largest
        return results

    def joined(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """`function(*arrays)`, for a function that treats each row alone."""
        return np.concatenate([rows[:count] for count, rows in self.map(function, *arrays)])


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """With the last row repeated until there are this many."""
    return rows if len(rows) == size else rows[np.minimum(np.arange(size), len(rows) - 1)]
