"""A key-value cache in one SQLite file.

The cache only saves time. A damaged file is replaced, and after any other failure the run goes on
without it.
"""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

LOCK_SECONDS = 5.0

_TABLE = "CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Store:
    """A cache that threads and processes can share, since each call opens its own connection."""

    def __init__(self, path: Path, notice: Callable[[str], None]) -> None:
        self.path, self._notice, self._usable = path, notice, True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the stored value of each key that has one."""
        query = "SELECT * FROM cache WHERE key = ?"
        return self._transaction(lambda db: [row for k in keys for row in db.execute(query, [k])])

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Store the values in one transaction."""
        statement = "REPLACE INTO cache VALUES (?, ?)"
        if values:
            self._transaction(lambda database: database.executemany(statement, values.items()))

    def _transaction(self, work: Callable[[sqlite3.Connection], Any]) -> dict[bytes, bytes]:
        """Return the rows that `work` yields, or none if the cache cannot be used."""
        if not self._usable:
            return {}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with closing(sqlite3.connect(self.path, LOCK_SECONDS)) as database, database:
                    database.execute("PRAGMA synchronous = OFF")
                    database.execute(_TABLE)
                    return dict(work(database))
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) not in _DAMAGED:
                    raise
                self.path.unlink(missing_ok=True)
                self._notice(f"the cache {self.path} is damaged, and is being rebuilt")
        except (sqlite3.Error, OSError) as error:
            self._usable = False
            self._notice(f"going on without the cache {self.path}: {error}")
        return {}
