"""Values kept between runs, in one SQLite file.

A store can only save time. When it is damaged it is rebuilt, and when it cannot be used the run
goes on without it. Each value carries a checksum, since SQLite does not notice a changed one.
"""

import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

LOCK_SECONDS = 0.5  # per attempt: SQLite does not see Ctrl-C while it waits
ATTEMPTS = 20

_KEYS_PER_QUERY = 500
_TABLE = "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID"


class Store:
    """Every call opens its own connection, so threads, processes and runs can share the file."""

    def __init__(self, path: Path, notice: Callable[[str], None]) -> None:
        self.path, self._notice, self._usable = path, notice, True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that have one."""
        entries: dict[bytes, bytes] = {}

        def query(database: sqlite3.Connection) -> None:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                statement = f"SELECT key, entry FROM entries WHERE key IN ({marks})"
                entries.update(database.execute(statement, some))

        self._attempt(query)
        return {
            key: entry[4:]
            for key, entry in entries.items()
            if isinstance(entry, bytes) and entry[:4] == _checksum(key, entry[4:])
        }

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Keep all of them or, if the process dies, none."""
        rows = [(key, _checksum(key, value) + value) for key, value in values.items()]
        if rows:
            statement = "REPLACE INTO entries VALUES (?, ?)"
            self._attempt(lambda database: database.executemany(statement, rows))

    def _attempt(self, work: Callable[[sqlite3.Connection], object]) -> None:
        if not self._usable:
            return
        with suppress(OSError):  # connecting fails too, and says so
            self.path.parent.mkdir(parents=True, exist_ok=True)
        rebuilt, reason = False, ""
        for _ in range(ATTEMPTS):
            try:
                with closing(sqlite3.connect(self.path, LOCK_SECONDS)) as database, database:
                    database.text_factory = bytes
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(_TABLE)
                    work(database)
                return
            except (sqlite3.Error, UnicodeDecodeError) as error:
                reason = str(error)
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                continue
            damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if rebuilt or not damaged:
                break
            self._notice(f"the cache {self.path} is damaged, and is being rebuilt")
            with suppress(OSError):
                self.path.unlink()
            rebuilt = True
        self._usable = False
        self._notice(f"going on without the cache {self.path}: {reason}")


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)
