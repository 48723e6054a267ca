"""An array that stays in its file until a part of it is needed."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util.text import unreadable


@dataclass(frozen=True, slots=True)
class StoredArray:
    """It is read and not mapped, since a mapped file that shrinks would kill the process.

    file: its path or, if it had to be unpacked, the open temporary file.
    """

    name: str
    file: str | Path | IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def read(self) -> np.ndarray:
        """The whole array."""
        cells = self._read_runs([0], math.prod(self.shape))
        return cells.reshape(self.shape, order="F" if self.fortran_order else "C")

    def read_part(self, axis: int, start: int, stop: int) -> np.ndarray:
        """The entries from `start` to `stop` along one axis."""
        if stop - start == self.shape[axis]:
            return self.read()
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        slower, faster = map(math.prod, (after, before) if self.fortran_order else (before, after))
        starts = (np.arange(slower) * self.shape[axis] + start) * faster
        cells = self._read_runs(starts.tolist(), (stop - start) * faster)
        return cells.reshape(
            (*before, stop - start, *after), order="F" if self.fortran_order else "C"
        )

    def _read_runs(self, starts: list[int], length: int) -> np.ndarray:
        size = self.dtype.itemsize
        runs = np.empty((len(starts), length * size), np.uint8)
        try:
            with self._opened() as file:
                for start, run in zip(starts, runs, strict=True):
                    file.seek(self.offset + start * size)
                    if file.readinto(run) < len(run):
                        raise InputError(
                            f"{self.name} is truncated", "Save or copy the file again."
                        )
        except OSError as error:
            raise unreadable(self.name, error) from error
        return np.ndarray(len(starts) * length, self.dtype, runs)

    def _opened(self) -> AbstractContextManager[Any]:
        return (
            open(self.file, "rb") if isinstance(self.file, str | Path) else nullcontext(self.file)
        )
