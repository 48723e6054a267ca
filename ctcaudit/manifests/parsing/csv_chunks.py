"""Chunks of CSV or TSV: parsed by Arrow where that is safe, and otherwise in plain Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ctcaudit.manifests.parsing.arrow_first import ArrowFirstShard
from ctcaudit.manifests.parsing.converter import has_empty
from ctcaudit.manifests.parsing.input_file import CR, LF, Chunk, line_spans
from ctcaudit.manifests.parsing.python_rows import Row, rows_to_table
from ctcaudit.util.columns import one_array
from ctcaudit.util.limits import MAX_COLUMNS
from ctcaudit.util.text import split_lines
from ctcaudit.util.wording import counted

QUOTE = ord('"')
_BAD_QUOTE = "has a quote that is never closed, or text after a closing quote"
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r|\Z)")


@dataclass(frozen=True)
class Dialect:
    """How a delimited file separates and quotes its fields."""

    delimiter: str
    quoted: bool
    spaced: bool = False  # spaces follow each delimiter, and are not part of the value
    most_fields: int = MAX_COLUMNS  # bounds the search for the end of a record with a stray quote

    def records(self, data: bytes, first_line: int) -> Iterator[tuple[int, list[str] | None, str]]:
        """Each record's first line, cells and text. A line with broken quoting has no cells."""
        record, _, cell = _patterns(self)
        position, line = 0, first_line
        while position < len(data):
            match = _LINE.match(data, position)
            assert match
            span, text = 1, _decode(match[0])
            cells: list[str] | None
            if not self.quoted or b'"' not in match[0]:
                cells = text.split(self.delimiter)
                cells = [value.lstrip(" ") for value in cells] if self.spaced else cells
            elif whole := record.match(data, position):
                match, text = whole, _decode(whole[0])
                span = len(split_lines(text))
                pairs = cell.findall(text + self.delimiter)
                cells = [inner.replace('""', '"') or bare for inner, bare in pairs]
            else:
                cells = None
            yield line, cells, text
            position, line = match.end(), line + span

    def record_end(self, data: bytes) -> int:
        """Where the last whole record of these lines ends."""
        if not self.quoted or b'"' not in data:
            return len(data)
        quotes = self.regular_quotes(data)
        if quotes is not None and len(quotes) % 2 == 0:
            return len(data)
        record, unfinished, _ = _patterns(self)
        position = 0
        if quotes is not None:
            starts, _ = line_spans(data)
            position = int(starts[np.searchsorted(quotes, starts) % 2 == 0][-1])
        while (quote := data.find(b'"', position)) >= 0:
            position = max(position, data.rfind(b"\n", position, quote) + 1)
            position = max(position, data.rfind(b"\r", position, quote) + 1)
            match = record.match(data, position)
            if not match and unfinished.match(data, position):
                return position
            match = match or _LINE.match(data, position)
            assert match
            position = match.end()
        return len(data)

    def regular_quotes(self, data: bytes) -> np.ndarray | None:
        """The quotes' positions, if they open and close fields by turns. Then parity says all."""
        codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(codes == QUOTE)
        border = np.zeros(256, bool)
        border[[ord(self.delimiter), LF, CR, QUOTE]] = True
        regular = border[codes[quotes[::2] - 1]].all() and border[codes[quotes[1::2] + 1]].all()
        return quotes - 1 if regular else None


@dataclass(frozen=True)
class CsvShard(ArrowFirstShard):
    """A chunk of a delimited file."""

    dialect: Dialect
    header: tuple[str, ...]

    def record_end(self, lines: bytes) -> int:
        """A quoted field may hold line ends."""
        return self.dialect.record_end(lines)

    def record_at(self, start: int, stop: int) -> bytes:
        """It may run on for several lines."""
        whole = self.dialect.quoted and _patterns(self.dialect)[0].match(self.chunk.data, start)
        return whole[0].rstrip(b"\r\n") if whole else self.chunk.data[start:stop]

    def read_with_python(self) -> pa.Table:
        """A record at a time."""
        return rows_to_table(list(csv_rows(self.chunk, self.dialect, self.header)), self.converter)

    def read_with_arrow(self) -> pa.Table | None:
        """Only if the quotes are regular, and every record is a full row."""
        data, dialect = self.chunk.data, self.dialect
        quotes: np.ndarray | None = np.empty(0, np.int64)
        if dialect.quoted and b'"' in data:
            quotes = None if dialect.spaced else dialect.regular_quotes(data)
        if quotes is None or len(quotes) % 2 or data.startswith(b"\xef\xbb\xbf"):
            return None
        try:
            columns = self._parse(quoted=bool(len(quotes)))
        except pa.ArrowInvalid:
            return None
        count = len(next(iter(columns.values())))
        lines = np.arange(self.chunk.line_count)
        if count != len(lines):
            starts, stops = line_spans(data)
            lines = np.flatnonzero((stops > starts) & (np.searchsorted(quotes, starts) % 2 == 0))
        if count != len(lines) or _may_have_empty_row(list(columns.values())):
            return None
        return self.convert(columns, lines)

    def _parse(self, quoted: bool) -> dict[str, pa.Array]:
        names = [str(index) for index in range(len(self.header))]
        wanted = {str(self.header.index(column)): column for column in self.converter.inputs}
        table = csv.read_csv(
            pa.BufferReader(self.chunk.data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 30),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
            ),
            csv.ConvertOptions(
                include_columns=list(wanted),
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=not self.chunk.data.isascii(),
            ),
        )
        columns = {column: one_array(table[name]) for name, column in wanted.items()}
        if self.dialect.spaced:
            return {column: pc.ascii_ltrim(values, " ") for column, values in columns.items()}
        return columns


def csv_rows(chunk: Chunk, dialect: Dialect, header: tuple[str, ...]) -> Iterator[Row]:
    """The chunk's records by column name, without the empty ones."""
    for line, cells, text in dialect.records(chunk.data, chunk.first_line):
        if cells is None:
            yield Row(line, {}, _BAD_QUOTE, raw=text)
        elif is_empty_row(cells):
            continue
        elif len(cells) == len(header):
            yield Row(line, dict(zip(header, cells, strict=True)), raw=text)
        else:
            yield Row(line, {}, f"has {counted(len(cells), 'field')}, not {len(header)}", raw=text)


def is_empty_row(cells: list[str]) -> bool:
    """Whether this is a blank line, or a spreadsheet's row of empty cells."""
    return not any(cells) or (len(cells) == 1 and cells[0].isspace())


def _may_have_empty_row(columns: list[pa.Array]) -> bool:
    if len(columns) == 1:
        return has_empty(columns[0]) or bool(pc.any(pc.utf8_is_space(columns[0])).as_py())
    if not all(map(has_empty, columns)):
        return False
    return not np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0).all()


def _decode(record: bytes) -> str:
    return record.rstrip(b"\r\n").decode("utf-8", "surrogateescape")


@lru_cache
def _patterns(dialect: Dialect) -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[str]]:
    """A whole record; one that the end of the data cuts inside quotes; a cell and its delimiter."""
    delimiter, space = re.escape(dialect.delimiter), " *+" if dialect.spaced else ""
    inner, bare = '(?:[^"]++|"")*+', f'(?!")[^{delimiter}\\r\\n]*+'
    field = f'{space}(?:"{inner}"|{bare})'
    leading = f"(?:{field}{delimiter}){{0,{dialect.most_fields}}}+"
    return (
        re.compile(f"{leading}{field}(?:\\r\\n|\\n|\\r|\\Z)".encode()),
        re.compile(f'{leading}{space}"{inner}\\Z'.encode()),
        re.compile(f'{space}(?:"({inner})"|({bare})){delimiter}'),
    )
