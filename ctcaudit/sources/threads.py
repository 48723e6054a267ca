"""Measure the blocks of a dataset on threads, and yield them in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import count
from threading import Event, Lock
from typing import Any

from ctcaudit.manifests import Shard
from ctcaudit.media.measure import Measurer
from ctcaudit.sources.manifest.block import ManifestBlock
from ctcaudit.sources.manifest.measuring import measure_block
from ctcaudit.sources.manifest.settings import ManifestSettings, Part
from ctcaudit.util.cores import available_threads
from ctcaudit.util.progress import Progress

DEFAULT_THREADS = 4  # at most: reading and checking are serial, and each thread takes memory


def measure_blocks(
    parts: Sequence[Part], progress: Progress
) -> Generator[ManifestBlock, None, None]:
    """Yield every block that has rows. Close the iterator to stop early."""
    stop, meter = Event(), ShardProgress(parts, progress)
    notice = cache(progress.notice)  # so that a notice is not repeated for every block

    def measure(
        reading: Future[tuple[ManifestSettings, Shard] | None],
    ) -> list[ManifestBlock] | None:
        if (read := reading.result()) is None:
            return None
        settings, shard = read
        shares: list[float] = []

        def advance(share: float) -> None:
            shares.append(share)
            meter.advance(share * shard.size)

        rows = shard.read()
        measurer = Measurer(
            settings.decode, settings.workers, settings.cache, advance, notice, stop
        )
        blocks = [measure_block(settings, rows, measurer)] if rows.num_rows else []
        for block in blocks:
            _ = block.feasible, block.seconds, block.hashes  # cached off the thread of the checks
        advance(1 - sum(shares))
        return blocks

    threads = _threads(parts)
    shards = ((part.settings, shard) for part in parts for shard in part.manifest.shards())
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(measure, reader.submit(next, shards, None)) for _ in count())
        try:
            for blocks in in_order(futures, lambda: threads + 1):
                if blocks is None:
                    return
                yield from blocks
        finally:
            stop.set()
            reader.shutdown(cancel_futures=True)
            pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: Callable[[], int]) -> Iterator[Any]:
    """Yield the results of lazily created futures in order, with at most `ahead()` pending."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        while len(pending) > ahead():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _threads(parts: Sequence[Part]) -> int:
    if any(part.settings.locator for part in parts):
        return 1  # the workers then read the files of one block
    return parts[0].settings.workers or min(available_threads(), DEFAULT_THREADS)


class ShardProgress:
    """Report progress through a dataset, measured by the size of its shards."""

    def __init__(self, parts: Sequence[Part], progress: Progress) -> None:
        self._progress = progress
        self._total = sum(part.manifest.size for part in parts)
        self._done = 0.0
        self._lock = Lock()

    def advance(self, size: float) -> None:
        """Count `size` more as done. Any thread may call this."""
        with self._lock:
            self._done += size
            done = min(round(self._done), self._total)
            self._progress.update("checking", done, self._total or None)
