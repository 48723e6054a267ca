"""Measurements kept between runs, by path, file size and modification time.

The cache can only save time. When it is damaged it is rebuilt, and when it cannot be used the run
goes on without it. Each entry carries a checksum, since SQLite does not notice a changed value.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from ctcaudit.errors import InputError
from ctcaudit.media.stored import Measurement
from ctcaudit.support.version import __version__

FILE_NAME = "media-v2.sqlite3"
LOCK_SECONDS = 0.5  # per attempt: SQLite does not see Ctrl-C while it waits
ATTEMPTS = 20

_KEYS_PER_QUERY = 500
_SEED = zlib.crc32(__version__.encode())  # another version may measure differently
_T = TypeVar("_T")


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot use {folder} as the cache: {error.strerror}", "Give --cache a folder."
        ) from error


def pack(key: bytes, status: os.stat_result, found: Measurement) -> bytes:
    content = json.dumps(found, separators=(",", ":")).encode()
    return _checksum(key, status, content) + content


def unpack(key: bytes, status: os.stat_result, entry: bytes) -> Measurement | None:
    """None if the entry is damaged, or the file has changed since."""
    if not isinstance(entry, bytes) or entry[:8] != _checksum(key, status, entry[8:]):
        return None
    *fields, silent, not_finite = json.loads(entry[8:].decode())
    return Measurement._make((*fields, tuple(map(tuple, silent)), tuple(map(tuple, not_finite))))


def _checksum(key: bytes, status: os.stat_result, content: bytes) -> bytes:
    stamp = b"%d %d %b %b" % (status.st_size, status.st_mtime_ns, key, content)
    return (zlib.crc32(stamp, _SEED) << 32 | zlib.adler32(stamp)).to_bytes(8)


class Cache:
    """Every call opens its own connection, so threads, processes and runs can share the file."""

    def __init__(self, folder: Path, notice: Callable[[str], None]) -> None:
        self._path = folder / FILE_NAME
        self._notice = notice

    def read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        def query(database: sqlite3.Connection) -> dict[bytes, bytes]:
            entries: dict[bytes, bytes] = {}
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                statement = f"SELECT key, entry FROM media WHERE key IN ({marks})"
                entries.update(database.execute(statement, some))
            return entries

        return self._attempt(query) or {}

    def write(self, entries: list[tuple[bytes, bytes]]) -> None:
        statement = "INSERT OR REPLACE INTO media VALUES (?, ?)"
        if entries:
            self._attempt(lambda database: database.executemany(statement, entries).rowcount)

    def _attempt(self, work: Callable[[sqlite3.Connection], _T]) -> _T | None:
        rebuilt, reason = False, ""
        for _ in range(ATTEMPTS):
            try:
                with closing(sqlite3.connect(self._path, LOCK_SECONDS)) as database, database:
                    database.text_factory = bytes
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(
                        "CREATE TABLE IF NOT EXISTS media (key BLOB PRIMARY KEY, entry BLOB) "
                        "WITHOUT ROWID"
                    )
                    return work(database)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                reason = str(error)
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                continue
            damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if rebuilt or not damaged:
                break
            self._notice(f"the cache {self._path} is damaged, and is being rebuilt")
            with suppress(OSError):
                self._path.unlink()
            rebuilt = True
        self._notice(f"going on without the cache {self._path}: {reason}")
        return None
