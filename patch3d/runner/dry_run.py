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
    lines, total = {}, 0.0
    for name, times, sample in works:
        seconds = [_seconds(sample)]
        while len(seconds) < 2 or sum(seconds[1:]) < _SAMPLE_SECONDS:
            seconds.append(_seconds(sample))
        cost = seconds[0] + times * float(np.median(seconds[1:]))
        lines[name], total = _duration(cost), total + cost
    lines["In all"] = f"about {_duration(total)} on {jax.devices()[0].device_kind}"
    if sys.platform != "win32":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        lines["Memory"] = (
            f"at least {peak / (2**30 if sys.platform == 'darwin' else 2**20):.1f} GiB"
        )
    if statistics := jax.local_devices()[0].memory_stats():
        lines["Device memory"] = f"at least {statistics['peak_bytes_in_use'] / 2**30:.1f} GiB"
    return lines


def _seconds(sample: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(sample())
    return max_over_hosts(time.perf_counter() - began)[0]


def _duration(seconds: float) -> str:
    for unit, length in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds"
