"""The thread pool and the per-thread scratch memory, both of which are kept between calls."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ctcaudit.ctc.cpu.buffers import aligned_bytes

MOST_KEPT_BYTES = 16 << 20

Item = TypeVar("Item")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return the pool. The process id is part of the key because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="ctcaudit")


def run_all(job: Callable[[Item], None], items: Iterable[Item], threads: int, brief: bool) -> None:
    """Run `job` on each item in up to `threads` threads, starting the items in order.

    If the jobs are `brief`, the calling thread runs some too. Otherwise it only waits, so that it
    can respond to Ctrl-C.
    """
    waiting = deque(items)

    def drain() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            job(item)

    pool = _pool(threads, os.getpid())
    workers = []
    try:
        for _ in range(min(threads, len(waiting)) - brief):
            workers.append(pool.submit(drain))
    except RuntimeError:  # pools close when the main thread ends, though another may go on
        brief = True
    try:
        if brief:
            drain()
        for worker in workers:
            if not (brief and worker.cancel()):
                worker.result()
    finally:
        waiting.clear()


class _Scratch(threading.local):
    memory = np.empty(0, np.uint8)


_scratch = _Scratch()


def run_with_scratch(kernel: Callable[..., int], dtype: np.dtype, *arguments: Any) -> None:
    """Call `kernel(scratch, *arguments)`, and repeat the call with more memory if it needs more.

    The kernel returns the number of bytes that it needs, and does nothing if `scratch` is smaller.
    The memory is reused, because touching fresh pages can cost as much as the arithmetic.
    """
    needed = kernel(_scratch.memory.view(dtype), *arguments)
    if needed > len(_scratch.memory):
        size = 1 << needed.bit_length() if needed < MOST_KEPT_BYTES else needed
        memory = aligned_bytes(size)
        if size <= MOST_KEPT_BYTES:
            _scratch.memory = memory
        kernel(memory.view(dtype), *arguments)
