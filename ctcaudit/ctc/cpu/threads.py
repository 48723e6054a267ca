"""A thread pool that is kept between calls, and made anew in a forked child."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="ctcaudit")


def run_all(job: Callable[[Item], None], items: Iterable[Item], threads: int, brief: bool) -> None:
    """Run `job` on each item, taking them in order.

    The caller works too if each job is `brief`. Otherwise it only waits, and so sees Ctrl-C.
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
