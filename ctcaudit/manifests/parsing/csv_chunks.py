"""Parse chunks of CSV or TSV: with Arrow where that is safe, and otherwise with `csv`."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ctcaudit.manifests.parsing.converter import Converter, has_empty
from ctcaudit.manifests.parsing.input_file import CR, LF, Chunk, line_spans
from ctcaudit.manifests.parsing.python_rows import Row, columns_to_table, rows_to_table
from ctcaudit.util.columns import one_array
from ctcaudit.util.limits import MAX_ROW_BYTES
from ctcaudit.util.wording import counted

QUOTE = ord('"')
_BAD_QUOTE = "has a quote that is never closed, or text after a closing quote"

# The default of 128 KiB is less than the transcript of a long recording.
csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


class Record(NamedTuple):
    """One record of a delimited file, which may span several lines."""

    line: int
    cells: list[str] | None  # None if its quoting is broken
    text: str
    unclosed: bool = False  # the data ended inside one of its quoted fields


@dataclass(frozen=True)
class Dialect:
    """How a delimited file separates and quotes its fields."""

    delimiter: str
    quoted: bool
    spaced: bool = False  # spaces follow each delimiter, and are not part of the value

    def records(self, data: bytes, first_line: int) -> Iterator[Record]:
        """Yield the records in `data`. Broken quoting spoils only the record's first line."""
        lines = data.splitlines(keepends=True)
        index = failed_at = 0
        while index < len(lines):
            text, count, unclosed = _decode(lines[index]).rstrip("\r\n"), 1, False
            cells: list[str] | None
            if not self.quoted or '"' not in text:
                cells = text.split(self.delimiter)
                cells = [value.lstrip(" ") for value in cells] if self.spaced else cells
            else:
                # A quote that opens inside an earlier failed record would fail at the same place,
                # and reading up to there each time would take quadratic time.
                stop = index + 1 if index + 1 < failed_at else len(lines)
                numbers = iter(range(index, stop + 1))
                source = (_decode(lines[number]) for number in numbers if number < stop)
                reader = csv.reader(
                    source, delimiter=self.delimiter, skipinitialspace=self.spaced, strict=True
                )
                try:
                    cells, count = next(reader), reader.line_num
                    text = _decode(b"".join(lines[index : index + count])).rstrip("\r\n")
                except csv.Error:
                    cells, failed_at = None, max(failed_at, index + reader.line_num)
                    unclosed = stop == len(lines) and next(numbers, None) is None
            yield Record(first_line + index, cells, text, unclosed)
            index += count

    def record_end(self, data: bytes) -> int:
        """Return the offset at which the last complete record in these whole lines ends."""
        if not self.quoted or b'"' not in data:
            return len(data)
        quotes = self.regular_quotes(data)
        if quotes is not None and len(quotes) % 2 == 0:
            return len(data)
        starts, _ = line_spans(data)
        if quotes is not None:
            return int(starts[np.searchsorted(quotes, starts) % 2 == 0][-1])
        unclosed = (int(starts[record.line]) for record in self.records(data, 0) if record.unclosed)
        return next(unclosed, len(data))

    def regular_quotes(self, data: bytes) -> np.ndarray | None:
        """Return the offsets of the quotes if they alternately open and close fields, else None.

        If they do, an offset is inside a quoted field exactly when an odd number of quotes precede
        it.
        """
        codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(codes == QUOTE)
        border = np.zeros(256, bool)
        border[[ord(self.delimiter), LF, CR, QUOTE]] = True
        regular = border[codes[quotes[::2] - 1]].all() and border[codes[quotes[1::2] + 1]].all()
        return quotes - 1 if regular else None


@dataclass(frozen=True)
class CsvParser:
    """Parses the chunks of one delimited file."""

    converter: Converter
    dialect: Dialect
    header: tuple[str, ...]

    def read(self, chunk: Chunk) -> pa.Table:
        """Parse the chunk with Arrow if it is regular, and otherwise in Python."""
        table = self.read_with_arrow(chunk)
        return self.read_with_python(chunk) if table is None else table

    def read_with_python(self, chunk: Chunk) -> pa.Table:
        """Parse the chunk one record at a time, turning each faulty record into a bad row."""
        return rows_to_table(csv_rows(chunk, self.dialect, self.header), self.converter)

    def read_with_arrow(self, chunk: Chunk) -> pa.Table | None:
        """Parse the chunk, or return None unless its quotes are regular and all rows are full."""
        data, dialect = chunk.data, self.dialect
        quotes: np.ndarray | None = np.empty(0, np.int64)
        if dialect.quoted and b'"' in data:
            quotes = None if dialect.spaced else dialect.regular_quotes(data)
        if quotes is None or len(quotes) % 2 or data.startswith(b"\xef\xbb\xbf"):
            return None
        try:
            columns = self._parse(data, quoted=bool(len(quotes)))
        except pa.ArrowInvalid:
            return None
        count = len(next(iter(columns.values())))
        lines = np.arange(chunk.line_count)
        if count != len(lines):
            starts, stops = line_spans(data)
            lines = np.flatnonzero((stops > starts) & (np.searchsorted(quotes, starts) % 2 == 0))
        if count != len(lines) or _may_have_empty_row(list(columns.values())):
            return None
        return columns_to_table(chunk, columns, lines, self.converter)

    def _parse(self, data: bytes, quoted: bool) -> dict[str, pa.Array]:
        names = [str(index) for index in range(len(self.header))]
        wanted = {str(self.header.index(column)): column for column in self.converter.inputs}
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 30),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(wanted),
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=not data.isascii(),
            ),
        )
        columns = {column: one_array(table[name]) for name, column in wanted.items()}
        if self.dialect.spaced:
            return {column: pc.ascii_ltrim(values, " ") for column, values in columns.items()}
        return columns


def csv_rows(chunk: Chunk, dialect: Dialect, header: tuple[str, ...]) -> Iterator[Row]:
    """Yield the chunk's nonempty records as rows keyed by column name."""
    for line, cells, text, _ in dialect.records(chunk.data, chunk.first_line):
        if cells is None:
            yield Row(line, {}, _BAD_QUOTE, raw=text)
        elif is_empty_row(cells):
            continue
        elif len(cells) == len(header):
            yield Row(line, dict(zip(header, cells, strict=True)), raw=text)
        else:
            yield Row(line, {}, f"has {counted(len(cells), 'field')}, not {len(header)}", raw=text)


def is_empty_row(cells: list[str]) -> bool:
    """Return whether a record is a blank line, or a spreadsheet's row of empty cells."""
    return not any(cells) or (len(cells) == 1 and cells[0].isspace())


def _may_have_empty_row(columns: list[pa.Array]) -> bool:
    if len(columns) == 1:
        return has_empty(columns[0]) or bool(pc.any(pc.utf8_is_space(columns[0])).as_py())
    if not all(map(has_empty, columns)):
        return False
    return not np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0).all()


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
