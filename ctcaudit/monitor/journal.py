"""Keep a process's tally on disk, so that it survives however the process ends."""

import os
import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ctcaudit.monitor.run_tally import RunTally

_SUFFIX = ".tally"
_LEAST_BYTES_REWRITTEN = 8 << 20


class Journal:
    """A file of pickled tallies in `folder`, which only this user may be able to write to."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        self._file: BinaryIO | None = None
        self._room = 0  # the bytes that may be appended before the file is rewritten

    def write(self, update: RunTally, total: RunTally) -> None:
        """Append `update`, or replace the file with `total` if it is long or a write has failed."""
        with suppress(OSError):
            data, room, self._room = pickle.dumps(update), self._room, 0
            if self._file is None or len(data) > room:
                self._rewrite(total)
            elif self._file.write(data) == len(data):
                self._room = room - len(data)

    def _rewrite(self, total: RunTally) -> None:
        if self._file:
            self._file.close()
        scratch = self._path.with_suffix(".new")
        size = scratch.write_bytes(pickle.dumps(total))
        os.replace(scratch, self._path)
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        self._room = max(size, _LEAST_BYTES_REWRITTEN)


def read_journals(folder: Path) -> tuple[RunTally, int]:
    """Return the sum of all processes' tallies, and the number of processes that called a loss."""
    total, processes = RunTally(), 0
    for path in sorted(folder.glob(f"*{_SUFFIX}"), key=lambda each: each.stat().st_mtime_ns):
        calls = total.counts["calls"]
        # A process that was killed may have left half an entry at the end.
        with open(path, "rb") as file, suppress(EOFError, pickle.UnpicklingError):
            while True:
                total.add(pickle.load(file))
        processes += total.counts["calls"] > calls
    return total, processes
