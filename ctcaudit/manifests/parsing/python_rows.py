"""Build tables from rows parsed in Python, for rare formats and for chunks with faults."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.manifests.manifest import SCHEMA, Shard
from ctcaudit.manifests.parsing.converter import Converter, Problems, shown, with_hint
from ctcaudit.manifests.parsing.input_file import SHARD_BYTES, Chunk, line_spans
from ctcaudit.manifests.parsing.number_columns import NUMBER_ROLES, true_rows
from ctcaudit.util.text import ENCODING_HINT

FIRST_ROWS = 1000  # how many rows decide the roles
SHARD_ROWS = 10_000
RAW_CHARACTERS = 200
_SURROGATE = re.compile("[\ud800-\udfff]")

LineParser = Callable[[str], Mapping[str, Any] | None]  # None for a line that is no sample
# A row's size, line, problem, file and raw text, then the values that the converter reads. Unlike a
# `Row`, the garbage collector does not keep visiting such a plain tuple.
_Record = tuple[Any, ...]


class BadRow(Exception):
    """Raised for a row that cannot be read, with a clause such as "has no tab"."""

    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.problem, self.hint = with_hint(problem, hint), hint


class Row(NamedTuple):
    """One sample as a format's parser produces it, before conversion."""

    line: int | None
    values: Mapping[str, Any]  # by the format's own column names
    problem: str | None = None
    file: str | None = None
    raw: str | None = None  # as it stands in the file
    size: int = 0  # its share of `Manifest.size`, for `row_shards`


def read_lines(parse: LineParser, converter: Converter, chunk: Chunk) -> pa.Table:
    """Parse a chunk that has one sample on each line into a table of `SCHEMA`."""
    return rows_to_table(parse_lines(chunk.lines(), parse), converter)


def split_id(line: str) -> tuple[str, str]:
    """Split a line into its first word and the rest, trimming both as Kaldi does."""
    line = line.strip(" \t")
    key = line.partition(" ")[0].partition("\t")[0]
    return key, line[len(key) :].lstrip(" \t")


def parse_id_and_text(line: str) -> dict[str, str]:
    """Parse an `id transcript` line."""
    return dict(zip(("id", "text"), split_id(line), strict=True))


def parse_lines(
    lines: Iterable[tuple[int, str]], parse: LineParser, size: int = 0
) -> Iterator[Row]:
    """Yield a row of this `size` for each numbered line. A `BadRow` becomes its problem."""
    for number, line in lines:
        if not line or line.isspace():
            continue
        try:
            if (values := parse(line)) is not None:
                yield Row(number, values, None, None, line, size)
        except BadRow as error:
            yield Row(number, {}, error.problem, None, line, size)


def row_shards(rows: Iterable[Row], converter: Converter) -> Iterator[Shard]:
    """Group rows into shards, keeping only the values that the converter reads."""
    batch: list[_Record] = []
    size = held = 0
    for record in _records(rows, converter):
        batch.append(record)
        size += record[0]
        held += sum(map(length_hint, record))
        if len(batch) == SHARD_ROWS or held > SHARD_BYTES:
            yield Shard(partial(_records_to_table, batch, converter), size)
            batch, size, held = [], 0, 0
    if batch:
        yield Shard(partial(_records_to_table, batch, converter), size)


def first_values(rows: Iterable[Row], columns: Iterable[str] = ()) -> dict[str, list[Any]]:
    """Return the values of each column in these rows. `columns` are included even if absent."""
    seen: dict[str, list[Any]] = {column: [] for column in columns}
    for row in rows:
        for column, value in row.values.items():
            if not _SURROGATE.search(column):
                seen.setdefault(column, []).append(value)
    return seen


def rows_to_table(rows: Iterable[Row], converter: Converter) -> pa.Table:
    """Convert rows to a table of `SCHEMA`."""
    return _records_to_table(list(_records(rows, converter)), converter)


def _records(rows: Iterable[Row], converter: Converter) -> Iterator[_Record]:
    names = [*converter.inputs, *converter.extras]
    for line, values, problem, file, raw, size in rows:
        yield size, line, problem, file, raw and raw[:RAW_CHARACTERS], *map(values.get, names)


def _records_to_table(records: list[_Record], converter: Converter) -> pa.Table:
    names = [*converter.inputs, *converter.extras]
    columns = list(zip(*records, strict=True)) or [()] * (5 + len(names))
    _, lines, clauses, files, raw, *rest = columns
    values = dict(zip(names, rest, strict=True))
    problems = {index: clause for index, clause in enumerate(clauses) if clause}
    text_role = {"text": "id"} if converter.integer_text else {}  # an id may be an integer
    faults: dict[str, Problems] = {column: {} for column in converter.inputs}
    cells = {
        column: _column(column, text_role.get(role, role), values[column], faults[column])
        for column, role in converter.inputs.items()
    }
    table = converter.convert(cells, pa.array(lines, pa.int64()), problems, faults)
    for name in converter.extras:
        table = table.append_column(name, pa.array(values[name], SCHEMA.field(name).type))
    if valid := {file: _SURROGATE.sub("\ufffd", file) for file in set(files) if file}:
        table = table.append_column("file", pa.array(list(map(valid.get, files)), pa.string()))
    return with_raw(table, raw.__getitem__)


def columns_to_table(
    chunk: Chunk, cells: Mapping[str, pa.Array], lines: np.ndarray, converter: Converter
) -> pa.Table:
    """Convert the columns that Arrow parsed from a chunk to a table of `SCHEMA`.

    `lines` holds the line on which each row starts, counted from 0 within the chunk.
    """
    table = converter.convert(cells, pa.array(lines + chunk.first_line), {})
    starts = cache(lambda: np.append(line_spans(chunk.data)[0][lines], len(chunk.data)))

    def text_of(row: int) -> str:
        record = chunk.data[starts()[row] : starts()[row + 1]]
        return record.rstrip(b"\r\n").decode(errors="replace")

    return with_raw(table, text_of)


def with_raw(table: pa.Table, text_of: Callable[[int], str | None]) -> pa.Table:
    """Add the `raw` column if any row is bad. `text_of` returns a row's text by its index."""
    faults = [table[name] for name in ("problem", "unread") if name in table.column_names]
    if not (rows := [row for column in faults for row in true_rows(column.is_valid())]):
        return table
    texts: list[str | None] = [None] * table.num_rows
    for index in rows:
        if text := text_of(index):
            texts[index] = _SURROGATE.sub("\ufffd", text[:RAW_CHARACTERS])
    return table.append_column("raw", pa.array(texts, pa.string()))


def valid_text(column: str, values: pa.Array, encoding: str = "utf-8") -> tuple[pa.Array, Problems]:
    """Return a column as valid strings, and the problems of the rows that do not decode.

    `encoding` is used only if the column is not UTF-8. Rows with a problem become null.
    """
    problems: Problems = {}
    try:
        values.validate(full=True)
        return values.cast(pa.string()), problems
    except pa.ArrowInvalid:
        cells = values.cast(pa.large_binary()).to_pylist()
        texts = [
            None if cell is None else cell.decode(encoding, "surrogateescape") for cell in cells
        ]
        return _column(column, "text", texts, problems), problems


def _column(column: str, role: str, values: Sequence[Any], problems: Problems) -> pa.Array:
    if role == "media":
        return pa.array(values, pa.large_binary())
    kinds = set(map(type, values))
    if kinds <= {int, float} and role in NUMBER_ROLES:
        return pa.array(list(map(repr, values)), pa.string())
    if kinds <= {str, type(None)}:
        try:
            return pa.array(values, pa.string())
        except UnicodeError:
            pass
    texts: list[str | None] = []
    for index, value in enumerate(values):
        try:
            texts.append(_as_text(value, role))
        except BadRow as error:
            problems.setdefault(index, with_hint(f"{column} {error}", error.hint))
            texts.append(None)
    return pa.array(texts, pa.string())


def _as_text(value: Any, role: str) -> str | None:
    if role in ("audio", "image") and isinstance(value, dict) and "path" in value:
        value = value["path"]
    if value is None:
        return None
    if isinstance(value, str):
        if _SURROGATE.search(value):
            raise BadRow("has bytes that are not valid text (see --encoding)", ENCODING_HINT)
        return value
    if type(value) in (int, float) and (role in NUMBER_ROLES or role in ("id", "recording")):
        return repr(value)
    if role == "ids" and isinstance(value, list):
        if all(type(item) in (int, float) for item in value):
            return " ".join(map(repr, value))
    elif role == "ids" and type(value) is int:
        return repr(value)
    wanted = "a number" if role in NUMBER_ROLES else "integers" if role == "ids" else "a string"
    raise BadRow(f"is {shown(value)}, not {wanted}")
