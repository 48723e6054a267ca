"""Write the gradient file a part at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util.outputs import atomic_path


@contextmanager
def gradient_file(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yield a mapped array of zeros, which becomes the .npy file `path` when the block ends."""
    if path.exists() and not path.is_file():
        raise InputError(f"--grad {path} is not a regular file", "Name a .npy file.")
    with atomic_path(path) as scratch:
        cells = np.lib.format.open_memmap(scratch, "w+", dtype, shape)
        _reserve(scratch, cells.offset)
        yield cells
        cells.flush()


def _reserve(path: Path, header_bytes: int) -> None:
    """Allocate the file now, since writing through the map to a full disk kills the process."""
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
            return
        for start in range(file.seek(header_bytes), size, 1 << 20):
            file.write(bytes(min(1 << 20, size - start)))
