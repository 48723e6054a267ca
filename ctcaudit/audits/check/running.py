"""Measures the blocks of a dataset on threads, and hands them over in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event, Lock
from typing import Any, TypeVar

from ctcaudit.audits.check.measuring import measure_block
from ctcaudit.audits.check.settings import Dataset, Settings
from ctcaudit.checks.measured import Measured
from ctcaudit.manifests import Shard
from ctcaudit.media.measure import Measurer
from ctcaudit.support.cores import available_threads
from ctcaudit.support.progress import SILENT, Progress

DEFAULT_THREADS = 4  # at most: reading and merging are serial, and each thread takes memory

_T = TypeVar("_T")


def map_blocks(
    dataset: Dataset, work: Callable[[Measured], _T], progress: Progress = SILENT
) -> Generator[_T, None, None]:
    """`work` on each block that has rows. Close the iterator to stop early."""
    stop, meter = Event(), Meter(dataset, progress)
    notice = cache(progress.notice)  # each block would say the same

    def run(settings: Settings, shard: Shard) -> list[_T]:
        shares: list[float] = []

        def advance(share: float) -> None:
            shares.append(share)
            meter.advance(share * shard.size)

        rows = shard.read()
        measurer = Measurer(
            settings.decode, settings.workers, settings.cache, advance, notice, stop
        )
        results = [work(measure_block(settings, rows, measurer))] if rows.num_rows else []
        advance(1 - sum(shares))
        return results

    threads = _threads(dataset)
    with ThreadPoolExecutor(threads) as pool:
        futures = (
            pool.submit(run, settings, shard)
            for manifest, settings in dataset.parts
            for shard in manifest.shards()
        )
        try:
            for results in in_order(futures, lambda: threads + 1):
                yield from results
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: Callable[[], int]) -> Iterator[Any]:
    """The results of futures that start as they are drawn, with only so many `ahead`."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        while len(pending) > ahead():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _threads(dataset: Dataset) -> int:
    if any(settings.locator for _, settings in dataset.parts):
        return 1  # the workers then read the files of one block
    return dataset.parts[0][1].workers or min(available_threads(), DEFAULT_THREADS)


class Meter:
    """Progress through a dataset, by the size of its shards."""

    def __init__(self, dataset: Dataset, progress: Progress) -> None:
        self._progress = progress
        self._total = sum(manifest.size for manifest, _ in dataset.parts)
        self._done = 0.0
        self._lock = Lock()

    def advance(self, size: float) -> None:
        with self._lock:
            self._done += size
            done = min(round(self._done), self._total)
            self._progress.update("checking", done, self._total or None)
