"""Measure many media files at once, with threads and an optional cache."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from threading import Event
from typing import TypeVar

from ctcaudit.media.audio import measure_audio
from ctcaudit.media.cache import FILE_NAME, cache_key, pack, unpack
from ctcaudit.media.images import measure_image
from ctcaudit.media.quiet import quiet_decoders
from ctcaudit.media.stored import (
    Measurement,
    MediaBytes,
    MediaFault,
    MediaKind,
    StoredMedia,
    stat_file,
)
from ctcaudit.util.cores import available_threads
from ctcaudit.util.progress import ignore
from ctcaudit.util.store import Store

BATCH = 64
MAX_DECODERS = 16
SLOW_DISK_WORKERS = 32
SLOW_FILE_SECONDS = 1e-3

_T = TypeVar("_T")
_NEVER = Event()


def measure(
    kind: MediaKind,
    source: StoredMedia,
    decode: bool = False,
    status: os.stat_result | None = None,
    stop: Event = _NEVER,
) -> Measurement:
    """Measure one file. A fault in it is reported in the result, not raised."""
    try:
        with quiet_decoders(), MediaBytes(source, status) as media:
            if kind == "audio":
                return measure_audio(media, decode, stop)
            return measure_image(media, decode)
    except MediaFault as fault:
        return fault.measurement
    except OSError as error:
        return Measurement(
            code="unreadable-media", problem=f"cannot be read: {error.strerror}", transient=True
        )


@dataclass(frozen=True)
class Measurer:
    """Measures batches of files with given settings.

    workers: files read at once. None means one, or many if the disk turns out to be slow.
             Opening a file holds a lock, so more threads help only to wait.
    advance: called with each further fraction of the files that is done.
    stop:    once it is set, the work ends with KeyboardInterrupt.
    """

    decode: bool = False
    workers: int | None = None
    cache: Path | None = None
    advance: Callable[[float], None] = ignore
    notice: Callable[[str], None] = ignore
    stop: Event = field(default_factory=Event)

    def measure_all(self, kind: MediaKind, sources: Sequence[StoredMedia]) -> list[Measurement]:
        """Return the measurement of each source, in order."""
        decode, stop = self.decode, self.stop
        with quiet_decoders():  # once for all the files, which is faster
            if self.cache is not None:
                return self._measure_with_cache(kind, sources, self.cache)
            return self._map(lambda n: measure(kind, sources[n], decode, None, stop), len(sources))

    def without_progress(self) -> "Measurer":
        """Return a copy that does not report progress."""
        return replace(self, advance=ignore)

    def _measure_with_cache(
        self, kind: MediaKind, sources: Sequence[StoredMedia], folder: Path
    ) -> list[Measurement]:
        store, here = Store(folder / FILE_NAME, self.notice), os.getcwd()
        keys = [cache_key(kind, source, self.decode, here) for source in sources]
        entries = store.read([key for key in keys if key])
        fresh: dict[bytes, bytes] = {}

        def look_up(number: int) -> Measurement:
            source, key = sources[number], keys[number]
            status = _status(source)
            if status and key in entries and (found := unpack(status, entries[key])):
                return found
            found = measure(kind, source, self.decode, status, self.stop)
            if status and not found.transient:
                fresh[key] = pack(status, found)
            return found

        measurements = self._map(look_up, len(sources))
        store.write(fresh)
        return measurements

    def _map(self, work: Callable[[int], _T], count: int) -> list[_T]:
        seconds: deque[float] = deque(maxlen=BATCH)

        def timed(number: int) -> _T:
            start = time.perf_counter()
            result = work(number)
            seconds.append(time.perf_counter() - start)
            return result

        def run(numbers: range) -> list[_T]:
            if self.stop.is_set():
                raise KeyboardInterrupt
            results = list(map(timed, numbers))
            self.advance(len(numbers) / count)
            return results

        results: list[_T] = []
        workers = self.workers or (min(available_threads(), MAX_DECODERS) if self.decode else 1)
        while workers == 1 and len(results) < count:
            results += run(range(len(results), min(len(results) + BATCH, count)))
            # A slow disk delays every file, and a busy machine only a few.
            if self.workers is None and median(seconds) > SLOW_FILE_SECONDS:
                workers = SLOW_DISK_WORKERS
        left = range(len(results), count)
        if left:
            size = min(max(len(left) // (4 * workers), 1), BATCH)
            batches = [left[n : n + size] for n in range(0, len(left), size)]
            with ThreadPoolExecutor(workers) as pool:
                try:
                    for some in pool.map(run, batches):
                        results += some
                except BaseException:
                    self.stop.set()
                    raise
        return results


def _status(source: StoredMedia) -> os.stat_result | None:
    if isinstance(source, bytes):
        return None
    try:
        return stat_file(source if isinstance(source, str) else source.path)
    except (MediaFault, OSError):
        return None
