"""Remembers each scored sample, so that an interrupted or repeated run goes on where it was."""

import hashlib
import math
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctcaudit.files.outputs import cache_folder
from ctcaudit.sources.recognition.misfit import Hearing

FORMAT_VERSION = 1  # raise it when an entry's layout or meaning changes, the misfit's included

_TABLE = """CREATE TABLE IF NOT EXISTS samples (
    key BLOB PRIMARY KEY, frames INTEGER, loss REAL, misfit REAL, decoding BLOB, logits BLOB
) WITHOUT ROWID"""


class Entry(NamedTuple):
    frames: int
    hearing: Hearing
    logits: bytes  # their digest, which tells whether a saved file is still theirs


def digest(*arrays: np.ndarray) -> bytes:
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype.str}{array.shape}".encode())
        total.update(array.tobytes())
    return total.digest()[:16]


class Journal:
    """One file per format version and model. Keys are digests of content, so none goes stale.

    A journal that cannot be used costs only time: there is a notice, and the run goes on.
    """

    def __init__(self, folder: Path | None, model: str, notice: Callable[[str], None]) -> None:
        self.path = (folder or cache_folder()) / f"score-v{FORMAT_VERSION}-{model[:16]}.sqlite"
        self._notice = notice
        self._database: sqlite3.Connection | None = None
        with self._or_give_up():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=30)
            self._database.execute(_TABLE)

    def get(self, key: bytes) -> Entry | None:
        with self._or_give_up():
            query = "SELECT frames, loss, misfit, decoding, logits FROM samples WHERE key = ?"
            if self._database and (row := self._database.execute(query, (key,)).fetchone()):
                loss, misfit = (math.nan if value is None else value for value in row[1:3])
                return Entry(row[0], Hearing(loss, misfit, np.frombuffer(row[3], "<i4")), row[4])
        return None

    def put(self, entries: Mapping[bytes, Entry]) -> None:
        """All of them or, if the process dies, none."""
        rows = [
            (key, frames, loss, misfit, decoding.astype("<i4").tobytes(), logits)
            for key, (frames, (loss, misfit, decoding), logits) in entries.items()
        ]
        if self._database:
            with self._or_give_up(), self._database:
                self._database.executemany("REPLACE INTO samples VALUES (?, ?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    @contextmanager
    def _or_give_up(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.close()
            self._notice(
                f"cannot use {self.path} ({error}), so this run cannot be resumed. Delete that "
                "file, or name another folder with --cache"
            )
