"""Keep a process's tally on disk, so that it survives however the process ends."""

import os
import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.util.wording import counted

_SUFFIX, _LOST = ".tally", ".lost"
_LEAST_BYTES_REWRITTEN = 8 << 20


class Journal:
    """A file of pickled tallies whose path begins with `stem`, in a folder private to the user."""

    def __init__(self, stem: str) -> None:
        self._path = Path(f"{stem}-{uuid.uuid4().hex}{_SUFFIX}")
        self._file: BinaryIO | None = None
        self._room = 0  # the bytes that may be appended before the file is rewritten

    def write(self, update: RunTally, total: RunTally) -> None:
        """Append `update`, or replace the file with `total` if it is long or a write has failed.

        From a failed write until the next one that works, an empty file marks the journal as lost.
        """
        room, self._room = self._room, 0
        try:
            data = pickle.dumps(update)
            if self._file and len(data) <= room and self._file.write(data) == len(data):
                self._room = room - len(data)
            else:
                self._rewrite(total)
                self._path.with_suffix(_LOST).unlink(missing_ok=True)
        except Exception:
            with suppress(OSError):
                self._path.with_suffix(_LOST).touch()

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
    total, processes, lost = RunTally(), 0, {path.stem for path in folder.glob(f"*{_LOST}")}
    for path in sorted(folder.glob(f"*{_SUFFIX}"), key=lambda each: each.stat().st_mtime_ns):
        calls = total.counts["calls"]
        try:
            # A process that is writing, or was killed, may have left half an entry at the end.
            with open(path, "rb") as file, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    total.add(pickle.load(file))
        except Exception:  # as when the process had another version of ctcaudit
            lost.add(path.stem)
        processes += total.counts["calls"] > calls
    if lost:
        total.add_unchecked(
            "lost",
            f"the latest records of {counted(len(lost), 'process', 'processes')} were lost",
            f"Make room in {folder.parent}, or set TMPDIR. The program must also have the same "
            "version of ctcaudit.",
        )
    return total, processes
