"""Our speed beside the best alternative's, interleaved, on the same weights and inputs.

    python -m benchmarks.speed --images=FOLDER --robust_model=FOLDER [--rows=wide]

Each row runs in a process of its own, on the GPU if JAX has one.
"""

import argparse
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import patch3d
from benchmarks.jobs import MAIN, WIDE, Inputs

_GROUPS = {"main": list(MAIN), "wide": list(WIDE)}
_HOPELESS = 3  # Where bfloat16 is emulated, and this many times slower, its rows are not run.
_HEADER = (
    *("Job", "Ours, s", "Baseline, s", "Ratio", "Its bfloat16, s", "Quality, ours / its"),
    *("Our compiling, s", "Our memory, GiB", "Share of peak, ours / its"),
)


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def _machine() -> tuple[float, float]:
    """The best rate of a large matrix product, and PyTorch's time in bfloat16 over float32's."""
    import torch

    from benchmarks.torch_models import DEVICE

    side = 2048 if DEVICE == "cpu" else 16384
    matrix, product = jnp.ones((side, side)), jax.jit(jnp.matmul)
    best = min(_timed(lambda: product(matrix, matrix).block_until_ready())[0] for _ in range(8))

    def convolution(dtype: torch.dtype) -> float:
        x, kernel = (
            torch.ones(shape, dtype=dtype, device=DEVICE).to(memory_format=torch.channels_last)
            for shape in [(8, 128, 28, 28), (128, 128, 3, 3)]
        )
        return min(_timed(lambda: torch.conv2d(x, kernel).sum().item())[0] for _ in range(4))

    return 2 * side**3 / best, convolution(torch.bfloat16) / convolution(torch.float32)


def _peak_gib() -> str:
    if statistics := jax.local_devices()[0].memory_stats():
        return f"{statistics['peak_bytes_in_use'] / 2**30:.1f}"
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f}"


def _row(name: str, inputs: Inputs, rounds: int, peak: float, skipped: set[str]) -> list[str]:
    patch3d.use_all_cores()
    job = (MAIN | WIDE)[name](inputs)
    first, memory = _timed(job.ours)[0], _peak_gib()
    from benchmarks.torch_models import Mode

    modes = {mode: Mode(mode) for mode in job.modes if mode not in skipped}
    runs = {"ours": job.ours} | {name: job.baseline(mode) for name, mode in modes.items()}
    warmed = {name: _timed(runs[name])[0] for name in modes}
    timings = [{name: _timed(run) for name, run in runs.items()} for _ in range(rounds)]
    times = {name: float(np.median([timing[name][0] for timing in timings])) for name in runs}
    times |= {name: min(times[name], warmed[name]) for name in modes}
    ours, best = times["ours"], min(modes.keys() - {"bfloat16"}, key=times.__getitem__)
    work = modes[best].flops / (rounds + 1) / peak
    return [
        *(
            job.title,
            f"{ours:.1f}",
            f"{job.against}{', compiled' * (best != 'eager')} {times[best]:.1f}",
        ),
        *(f"{times[best] / ours:.2f}×", f"{times['bfloat16']:.1f}" if "bfloat16" in times else ""),
        " / ".join(job.quality(timings[0][name][1]) for name in ("ours", best)),
        *(f"{first - ours:.0f}", memory),
        f"{work / ours:.0%} / {work / times[best]:.0%}" if work else "",
    ]


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", help="a folder of photos; left out, scikit-image's")
    parser.add_argument("--robust_model", help="the folder of a ResNet-18 trained on signs")
    rows = [*_GROUPS, *_GROUPS["main"], *WIDE]
    parser.add_argument("--rows", nargs="+", choices=rows, default=["main"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="times the images, to fill a GPU")
    parser.add_argument("--no_compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs the GPU's memory too.
    inputs, (peak, slowdown) = (
        Inputs(options.images, options.robust_model, options.scale),
        _apart(_machine),
    )
    skipped = {*["bfloat16"] * (slowdown > _HOPELESS), *["compiled"] * options.no_compile}
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch", "kornia")))
    print(f"Peak {peak / 1e9:,.0f} GFLOP/s. A bfloat16 convolution takes {slowdown:.1f}× the time.")
    print(f"| {' | '.join(_HEADER)} |\n{'|---' * len(_HEADER)}|")
    for name in (name for given in options.rows for name in _GROUPS.get(given, [given])):
        print(
            f"| {' | '.join(_apart(_row, name, inputs, options.rounds, peak, skipped))} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
