"""Locking a run, and sharing its jobs among the tasks of a job array."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping

import filelock

from patch3d.core.errors import InputError
from patch3d.runner.directory import LOCK, RunDirectory

_CLAIMS = ".claims"

Jobs = Mapping[str, Callable[[], object]]
"""Independent jobs by name. Each keeps its result in the run, and is skipped if that is there."""


class FinishedElsewhere(Exception):
    """Another task of the array has written the report."""


class JobQueue:
    """Decides which process may write to a run.

    With `array`, several processes work on it. They take turns, except within `share`.
    """

    def __init__(self, directory: RunDirectory, array: bool) -> None:
        self._directory = directory
        self._array = array
        self._lock = filelock.FileLock(directory.folder / LOCK)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing to the run."""
        folder = self._directory.folder
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=self._array)
        except filelock.Timeout:
            raise InputError(f"another process is using {folder}; wait for it") from None
        try:
            self._check_unfinished()
            yield
        finally:
            self._lock.release()

    def share(self, jobs: Jobs) -> None:
        """Returns once all the jobs are done, by this process or by others.

        A task of an array takes those that no other holds. It then waits for the rest, and
        takes over any whose task has died.
        """
        if not self._array:
            for job in jobs.values():
                job()
            return
        claims = self._directory.folder / _CLAIMS
        claims.mkdir(exist_ok=True)
        self._lock.release()
        for wait, (name, job) in itertools.product((False, True), jobs.items()):
            done_marker = claims / name.replace("/", "-")
            with (
                contextlib.suppress(filelock.Timeout),
                filelock.FileLock(f"{done_marker}.lock", blocking=wait),
            ):
                if not done_marker.exists():
                    job()
                    done_marker.touch()
        self._lock.acquire()
        self._check_unfinished()

    def fill_cache(self, jobs: Jobs) -> None:
        """In an array, shares jobs that fill the run's cache, from which the last task then reads.

        A process that works alone does nothing here, and computes each result when it needs it.
        """
        if self._array:
            self.share(jobs)

    def _check_unfinished(self) -> None:
        if self._array and self._directory.finished:
            raise FinishedElsewhere
