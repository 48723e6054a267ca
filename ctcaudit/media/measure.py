"""Measuring many files at once."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import TypeVar

from ctcaudit.media.audio import measure_audio
from ctcaudit.media.images import measure_image
from ctcaudit.media.stored import (
    Measurement,
    MediaBytes,
    MediaFault,
    MediaKind,
    StoredMedia,
    stat_file,
)
from ctcaudit.support.cores import available_threads
from ctcaudit.support.progress import ignore

BATCH = 64
MAX_DECODERS = 16
SLOW_DISK_WORKERS = 32
SLOW_DISK_SECONDS = 200e-6  # of waiting per file

_T = TypeVar("_T")
_NEVER = Event()


def measure(
    kind: MediaKind,
    source: StoredMedia,
    decode: bool = False,
    status: os.stat_result | None = None,
    stop: Event = _NEVER,
) -> Measurement:
    """The size of one file. What is wrong with it is part of the answer, not an exception."""
    try:
        blob = MediaBytes(source, status)
        try:
            if kind == "audio":
                return measure_audio(blob, decode, stop)
            return measure_image(blob, decode)
        finally:
            blob.close()
    except MediaFault as fault:
        return fault.measurement
    except OSError as error:
        return Measurement(
            code="unreadable-media", problem=f"cannot be read: {error.strerror}", transient=True
        )


@dataclass(frozen=True)
class Measurer:
    """How files are measured.

    workers: files read at once. None: one while the disk keeps up, and many when it does not.
             Parsing a header holds the GIL, so more threads help only to wait.
    advance: told what further share of the files is done.
    stop:    once it is set, the work ends with KeyboardInterrupt.
    """

    decode: bool = False
    workers: int | None = None
    cache: Path | None = None
    advance: Callable[[float], None] = ignore
    notice: Callable[[str], None] = ignore
    stop: Event = field(default_factory=Event)

    def measure_all(self, kind: MediaKind, sources: Sequence[StoredMedia]) -> list[Measurement]:
        if self.cache is not None:
            return self._measure_with_cache(kind, sources, self.cache)
        decode, stop = self.decode, self.stop
        return self._map(lambda n: measure(kind, sources[n], decode, None, stop), len(sources))

    def quietly(self) -> "Measurer":
        """The same, for work that is not to count as progress."""
        return replace(self, advance=ignore)

    def _measure_with_cache(
        self, kind: MediaKind, sources: Sequence[StoredMedia], folder: Path
    ) -> list[Measurement]:
        from ctcaudit.media.cache import Cache, pack, unpack

        cache, here = Cache(folder, self.notice), os.getcwd()
        keys = [_cache_key(kind, source, self.decode, here) for source in sources]
        entries = cache.read([key for key in keys if key])
        fresh: list[tuple[bytes, bytes]] = []

        def look_up(number: int) -> Measurement:
            source, key = sources[number], keys[number]
            status = _status(source)
            if status and key in entries and (found := unpack(key, status, entries[key])):
                return found
            found = measure(kind, source, self.decode, status, self.stop)
            if status and not found.transient:
                fresh.append((key, pack(key, status, found)))
            return found

        measurements = self._map(look_up, len(sources))
        cache.write(fresh)
        return measurements

    def _map(self, work: Callable[[int], _T], count: int) -> list[_T]:
        def run(numbers: range) -> list[_T]:
            if self.stop.is_set():
                raise KeyboardInterrupt
            results = list(map(work, numbers))
            self.advance(len(numbers) / count)
            return results

        results: list[_T] = []
        workers = self.workers or (min(available_threads(), MAX_DECODERS) if self.decode else 1)
        slow_batches = 0
        while workers == 1 and len(results) < count:
            batch = range(len(results), min(len(results) + BATCH, count))
            seconds, sleeps = _seconds_waited(), _times_slept()
            results += run(batch)
            slow = _seconds_waited() - seconds > SLOW_DISK_SECONDS * BATCH
            if sleeps is not None:  # a thread on a busy machine waits too, but does not sleep
                slow &= (_times_slept() or 0) - sleeps > BATCH // 2
            slow_batches = slow_batches + 1 if slow else 0
            if slow_batches == 3 and self.workers is None:  # one may be a hiccup
                workers = SLOW_DISK_WORKERS
        left = range(len(results), count)
        if left:
            size = min(max(len(left) // (4 * workers), 1), BATCH)
            with ThreadPoolExecutor(workers) as pool:
                try:
                    for some in pool.map(
                        run, [left[n : n + size] for n in range(0, len(left), size)]
                    ):
                        results += some
                except BaseException:
                    self.stop.set()
                    raise
        return results


def _seconds_waited() -> float:
    return time.perf_counter() - time.thread_time()


def _times_slept() -> int | None:
    """How often this thread has given up its core, where the system counts that."""
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _status(source: StoredMedia) -> os.stat_result | None:
    if isinstance(source, bytes):
        return None
    try:
        return stat_file(source if isinstance(source, str) else source.path)
    except (MediaFault, OSError):
        return None


def _cache_key(kind: MediaKind, source: StoredMedia, decode: bool, working_folder: str) -> bytes:
    if isinstance(source, bytes):
        return b""
    path, *span = (source,) if isinstance(source, str) else source
    absolute = path if os.path.isabs(path) else f"{working_folder}{os.sep}{path}"
    return f"{kind} {decode:d} {span} {absolute}".encode(errors="surrogatepass")
