"""The flags that say how a command is launched, which never change its results."""

import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import jax

from patch3d.core import devices
from patch3d.core.errors import InputError
from patch3d.core.sharding import max_over_hosts
from patch3d.runner.run import Run


@dataclasses.dataclass(frozen=True)
class Launch:
    """The values of `--hosts`, `--host_count`, `--host_index` and `--array`."""

    hosts: str | None = None
    host_count: int | None = None
    host_index: int | None = None
    array: bool = False

    def __post_init__(self) -> None:
        addressed = bool(re.fullmatch(r".+:\d+", self.hosts or ""))
        if self.hosts not in (None, "auto") and not addressed:
            raise InputError(
                f"hosts is {self.hosts!r}; give auto, or an address such as node0:8476"
            )
        if (self.host_count is not None, self.host_index is not None) != (addressed, addressed):
            raise InputError("an address in hosts, host_count and host_index go together")
        if addressed and not 0 <= (self.host_index or 0) < (self.host_count or 0):
            raise InputError(f"host_index is {self.host_index}; give one below host_count")
        if self.hosts and self.array:
            raise InputError("--array and --hosts are both given; a task of an array has one host")


@contextlib.contextmanager
def opened(workdir: str, launch: Launch) -> Iterator[Run]:
    """The run as this process sees it. Only the first host writes to it, and prints.

    The others read back what they write, so each works in a copy, which is then deleted.
    """
    if launch.hosts:
        devices.connect(launch.hosts, launch.host_index, launch.host_count)
    else:
        devices.use_all_cores()
    run = Run(workdir, launch.array)
    with contextlib.ExitStack() as stack:
        if jax.process_index() > 0:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run")
            if run.folder.is_dir():
                shutil.copytree(run.folder, copy)
            run = Run(copy)
            nowhere = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(contextlib.redirect_stdout(nowhere))
        if jax.process_count() > 1 and not _hosts_see_same_files(run.folder):
            raise InputError(
                f"the hosts see different files in {workdir}; put it on a shared file "
                "system, or copy the first host's to the others"
            )
        yield run


def _hosts_see_same_files(folder: Path) -> bool:
    names = sorted(str(file.relative_to(folder)) for file in folder.rglob("*"))
    checksum = zlib.crc32(repr(names).encode()) % 2**24  # Exact in float32.
    greatest, minus_least = max_over_hosts(checksum, -checksum)
    return greatest == -minus_least


def cache_compilations() -> None:
    """Lets a second run skip compiling, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "patch3d"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
