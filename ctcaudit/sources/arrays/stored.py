"""An array that stays in its file until a part of it is needed."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util.text import unreadable


@dataclass(frozen=True, slots=True)
class StoredArray:
    """An array at `offset` in a file, which is a path or an open temporary file.

    It is read rather than mapped: a map takes more memory, and kills the process if the file
    shrinks.
    """

    name: str
    file: Path | IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"] = "C"

    def read(self) -> np.ndarray:
        """Return the whole array."""
        return self._read_runs([0], self.shape)

    def read_part(self, axis: int, start: int, stop: int) -> np.ndarray:
        """Return the entries from `start` to `stop` along one axis."""
        if stop - start == self.shape[axis]:
            return self.read()
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        slower, faster = map(math.prod, (before, after) if self.order == "C" else (after, before))
        starts = (np.arange(slower) * self.shape[axis] + start) * faster
        return self._read_runs(starts.tolist(), (*before, stop - start, *after))

    def _read_runs(self, starts: list[int], shape: tuple[int, ...]) -> np.ndarray:
        """Return an array of `shape`, filled with equally long runs of elements from `starts`."""
        size, source = self.dtype.itemsize, self.file
        runs = np.empty((len(starts), math.prod(shape) * size // max(len(starts), 1)), np.uint8)
        try:
            with open(source, "rb") if isinstance(source, Path) else nullcontext(source) as file:
                for start, run in zip(starts, runs, strict=True):
                    file.seek(self.offset + start * size)
                    if file.readinto(run) < len(run):  # type: ignore[attr-defined]
                        raise InputError(f"{self.name} is truncated", "Save or copy it again.")
        except OSError as error:
            raise unreadable(self.name, error) from error
        return np.ndarray(shape, self.dtype, runs, order=self.order)
