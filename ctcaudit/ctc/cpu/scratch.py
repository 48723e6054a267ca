"""Working memory that each thread keeps, as fresh pages can cost as much as the arithmetic."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ctcaudit.ctc.cpu.buffers import CACHE_LINE

MOST_KEPT_BYTES = 16 << 20


class _Kept(threading.local):
    memory = np.empty(0, np.uint8)


_kept = _Kept()


def run_with_scratch(kernel: Callable[..., int], dtype: np.dtype, *arguments: Any) -> None:
    """Run a kernel that takes an array of `dtype` first, and returns the bytes that it needs there.

    If they are too few, the kernel must do nothing else.
    """
    needed = kernel(_kept.memory.view(dtype), *arguments)
    if needed > len(_kept.memory):
        size = 1 << needed.bit_length() if needed < MOST_KEPT_BYTES else needed
        block = np.empty(size + CACHE_LINE, np.uint8)
        memory = block[-block.ctypes.data % CACHE_LINE :][:size]
        if size <= MOST_KEPT_BYTES:
            _kept.memory = memory
        kernel(memory.view(dtype), *arguments)
