"""A record that outlives its process, however that ends: each event goes to a file at once."""

import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ctcaudit.monitor.events import Event
from ctcaudit.monitor.record import Record

_SUFFIX = ".events"
_LEAST_BYTES_REWRITTEN = 8 << 20


class Journal(Record):
    """Writes a file of its own in `folder`, which only this user may write to."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._path = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._file: BinaryIO | None = None
        self._room = 0  # bytes that may be appended before the file is written anew

    def add(self, event: Event) -> None:
        """A full disk loses nothing for good: the next event that can be written brings it all."""
        with self.lock, suppress(OSError):
            super().add(event)
            data, room, self._room = pickle.dumps(event), self._room, 0
            if self._file is None or len(data) > room:
                self._rewrite()
            elif self._file.write(data) == len(data):
                self._room = room - len(data)

    def _rewrite(self) -> None:
        if self._file:
            self._file.close()
        scratch = self._path.with_suffix(".new")
        size = scratch.write_bytes(b"".join(map(pickle.dumps, self.events())))
        os.replace(scratch, self._path)
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        self._room = max(size, _LEAST_BYTES_REWRITTEN)


def read_journals(folder: Path) -> tuple[Record, int]:
    """The record of all processes together, and how many of them called a loss."""
    record, processes = Record(), 0
    for path in sorted(folder.glob(f"*{_SUFFIX}"), key=lambda each: each.stat().st_mtime_ns):
        own = Record()
        for event in _events(path):
            own.add(event)
        record.take_in(own)
        processes += own.totals["calls"] > 0
    return record, processes


def _events(path: Path) -> Iterator[Event]:
    """A process that was killed may have left half an event at the end."""
    with open(path, "rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)
