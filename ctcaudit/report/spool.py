"""A list of Arrow tables that overflows to a temporary file, so that memory use is bounded."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from ctcaudit.util.outputs import temporary_space

MEMORY_BYTES = 32 << 20


class Spool:
    """An append-only list of tables. Those past the first `MEMORY_BYTES` are kept on disk."""

    def __init__(self) -> None:
        self._entries: list[pa.Table | tuple[int, int]] = []  # or its offset and size in the file
        self._bytes = 0
        self._file: IO[bytes] | None = None

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.__getitem__, range(len(self._entries)))

    def __getitem__(self, number: int) -> pa.Table:
        entry = self._entries[number]
        if not isinstance(entry, tuple):
            return entry
        assert self._file is not None
        offset, size = entry
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(offset)
            return pa.ipc.open_stream(file.read(size)).read_all()

    def append(self, table: pa.Table) -> None:
        """Add a table at the end."""
        self._bytes += table.nbytes
        self._entries.append(table if self._bytes <= MEMORY_BYTES else self._spill(table))

    def _spill(self, table: pa.Table) -> tuple[int, int]:
        """Write a table to the temporary file, and return its offset and size there."""
        with temporary_space("keep per-sample results"):
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, 2)
            with (
                open(self._file.fileno(), "wb", closefd=False) as file,
                pa.ipc.new_stream(file, table.schema) as writer,
            ):
                writer.write_table(table)
            return offset, self._file.tell() - offset
