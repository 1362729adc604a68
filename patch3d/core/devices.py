"""Choosing the devices: a CPU's cores, and those of other hosts."""

import contextlib
import os
import sys

import jax

from patch3d.core.errors import InputError

_MAX_CPU_DEVICES = 4  # Each holds its own copy of the weights.
# Else XLA aborts when a CPU device has waited a minute for another, as after Ctrl-Z.
_PATIENCE = " ".join(
    f"--xla_cpu_collective_call_{event}_timeout_seconds={2**30}"
    for event in ("warn_stuck", "terminate")
)


def core_count() -> int:
    """The cores that this process may use, which in a batch job are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def use_all_cores() -> None:
    """Makes each CPU core, up to four, a device, which is faster than XLA's threads alone.

    Call it before JAX first computes anything. The number of devices stays as it is after that,
    or if `JAX_NUM_CPU_DEVICES` or `XLA_FLAGS` has set it. Batches are then split among the
    devices, each of which holds a copy of the weights. The command line does this by itself.

    In every case this lengthens two timeouts in `XLA_FLAGS`, so that a paused run does not abort.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _PATIENCE not in flags:
        os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"
    if "platform_device_count" not in flags and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(core_count(), _MAX_CPU_DEVICES))


def connect(hosts: str, index: int | None = None, count: int | None = None) -> None:
    """Joins other processes: those that JAX detects (`auto`), or at the first one's address."""
    try:
        if hosts == "auto":
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(
                coordinator_address=hosts,
                num_processes=count,
                process_id=index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", hosts),
            )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"cannot join the other hosts: {error}") from None
