"""The steps of an unfinished evaluation, kept so that it can resume."""

import contextlib
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from patch3d.core.hooks import Arrays, Memo
from patch3d.data.files import replacing
from patch3d.data.stored_array import StoredArray

_STEP_FORMAT = "0.1.0"  # The release that last changed how a saved step is stored.
_UNREADABLE = (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile)


class EvaluationCache:
    """A folder within a run, whose files last until `clear`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def memo(self, work: str) -> Memo:
        """Keeps named steps. `work` must differ between evaluations whose steps differ."""

        def recall(step: str, compute: Callable[[], Arrays]) -> Arrays:
            file = self.folder / f"{_STEP_FORMAT}-{work}-{step}.npz"
            # A step that is missing or damaged is computed again. The archive has checksums.
            with contextlib.suppress(*_UNREADABLE), file.open("rb") as saved:
                return dict(np.load(saved))
            arrays = compute()
            self.folder.mkdir(exist_ok=True)
            with replacing(file) as partial, partial.open("wb") as stream:
                np.savez(stream, allow_pickle=False, **arrays)
            return arrays

        return recall

    def array(self, name: str, shape: tuple[int, ...]) -> StoredArray:
        """An array of floats on disk, for results that need not fit in memory."""
        return StoredArray(self.folder / f"{name}.npy", shape)

    def clear(self) -> None:
        """Deletes everything, once the evaluation's results are written."""
        shutil.rmtree(self.folder, ignore_errors=True)
