"""Estimating a run's time and memory from a sample of each kind of its work."""

import dataclasses
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from patch3d.core.batching import default_batch_size
from patch3d.core.sharding import max_over_hosts
from patch3d.victims.classifier import Classifier

_SAMPLE_SECONDS = 1.0


class Work(NamedTuple):
    """The run does what `sample` does, `times` times."""

    name: str
    times: float
    sample: Callable[[], Any]


def training_work(name: str, steps: float, state: Any, advance: Callable[[Any, int], Any]) -> Work:
    """Samples the middle of training, past any cheap first phase."""
    middle = dataclasses.replace(state, step=state.step + state.losses.shape[-1] // 2)
    return Work(name, steps, partial(advance, middle, 1))


def forward_work(name: str, count: float, classifier: Classifier) -> Work:
    """Whole forward passes: a bound for work that skips broken images or unchanged pixels."""
    size = classifier.preprocessing.size
    images = np.zeros((default_batch_size(size), *size, 3), np.uint8)
    return Work(f"{name}, at most", count / len(images), partial(classifier, images))


def estimate(works: Iterable[Work]) -> dict[str, str]:
    """The time of each work and of all, and the memory that sampling them took, in words."""
    seconds = [(work.name, _expected_seconds(work)) for work in works]
    total = sum(work_seconds for _, work_seconds in seconds)
    lines = {name: _duration(work_seconds) for name, work_seconds in seconds}
    lines["In all"] = f"about {_duration(total)} on {jax.devices()[0].device_kind}"
    if sys.platform != "win32":
        import resource

        unit_bytes = 1 if sys.platform == "darwin" else 1024
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes
        lines["Memory"] = f"at least {peak_bytes / 2**30:.1f} GiB"
    if statistics := jax.local_devices()[0].memory_stats():
        lines["Device memory"] = f"at least {statistics['peak_bytes_in_use'] / 2**30:.1f} GiB"
    return lines


def _expected_seconds(work: Work) -> float:
    first = _seconds(work.sample)  # It includes compiling.
    later = [_seconds(work.sample)]
    while sum(later) < _SAMPLE_SECONDS:
        later.append(_seconds(work.sample))
    return first + work.times * float(np.median(later))


def _seconds(sample: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(sample())
    return max_over_hosts(time.perf_counter() - began)[0]


def _duration(seconds: float) -> str:
    for unit, length in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"
