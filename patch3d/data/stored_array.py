"""A float32 array that lives in a .npy file, for results larger than memory."""

from pathlib import Path
from typing import Any

import numpy as np


class StoredArray:
    """Maps the file only for the moment of each access, so its pages do not pile up."""

    def __init__(self, file: Path, shape: tuple[int, ...]) -> None:
        self.file = file
        self.shape = shape
        file.parent.mkdir(parents=True, exist_ok=True)
        self._start = np.lib.format.open_memmap(file, "w+", np.float32, shape).offset

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(np.memmap(self.file, np.float32, "r", self._start, self.shape)[rows])

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        row_bytes = np.dtype(np.float32).itemsize * int(np.prod(self.shape[1:]))
        # A plain write reports a full disk as an error, where one to a map would kill the process.
        with self.file.open("r+b") as stream:
            stream.seek(self._start + rows.start * row_bytes)
            stream.write(np.ascontiguousarray(values, np.float32).data)
