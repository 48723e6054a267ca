"""A chunk that Arrow parses where it can, so that a bad row slows only its neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import Chunk, count_lines, line_spans
from ctcaudit.manifests.parsing.python_rows import with_raw

_PIECES = 12
_SMALL_BYTES = 1 << 15  # below this, another try with Arrow costs more than it saves


@dataclass(frozen=True)
class ArrowFirstShard(ABC):
    """A `Shard` with two parsers that give the same table."""

    chunk: Chunk
    converter: Converter

    @abstractmethod
    def read_with_arrow(self) -> pa.Table | None:
        """None if the chunk has anything that Arrow would refuse or read in its own way."""

    @abstractmethod
    def read_with_python(self) -> pa.Table:
        """The same table, whatever the chunk holds."""

    def record_at(self, start: int, stop: int) -> bytes:
        """The record that begins with the line between these bytes of the chunk."""
        return self.chunk.data[start:stop]

    def convert(self, cells: dict[str, pa.Array], lines: np.ndarray) -> pa.Table:
        """The table of what Arrow parsed. `lines` count from the start of the chunk."""
        table = self.converter.convert(cells, pa.array(lines + self.chunk.first_line), {})
        spans = cache(lambda: np.column_stack(line_spans(self.chunk.data))[lines])
        return with_raw(
            table, lambda row: self.record_at(*spans()[row]).decode("utf-8", "surrogateescape")
        )

    def record_end(self, lines: bytes) -> int:
        """Where the last whole record of these lines ends."""
        return len(lines)

    @property
    def size(self) -> int:
        """Its share of `Manifest.size`."""
        return self.chunk.size

    def read(self) -> pa.Table:
        """Try Arrow on the whole, then on smaller pieces, and leave the rest to Python."""
        if (table := self.read_with_arrow()) is not None:
            return table
        pieces = list(self._pieces()) if len(self.chunk.data) > _SMALL_BYTES else []
        if len(pieces) < 2:
            return self.read_with_python()
        tables = [replace(self, chunk=piece).read() for piece in pieces]
        return pa.concat_tables(tables, promote_options="default").combine_chunks()

    def _pieces(self) -> Iterator[Chunk]:
        data, line, start = self.chunk.data, self.chunk.first_line, 0
        while start < len(data):
            stop = data.find(b"\n", start + len(data) // _PIECES) + 1 or len(data)
            piece = data[start : start + self.record_end(data[start:stop])] or data[start:]
            chunk = Chunk(piece, line, count_lines(piece), 0)
            start, line = start + len(piece), line + chunk.line_count
            yield chunk
