"""Build tables from rows parsed in Python, for rare formats and for chunks with faults."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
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
    return rows_to_table(list(parse_lines(chunk.lines(), parse)), converter)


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
    batch: list[Row] = []
    size = held = 0
    columns = [*converter.inputs, *converter.extras]
    for row in rows:
        values = {}
        for name in columns:
            values[name] = value = row.values.get(name)
            if isinstance(value, (str, bytes)):
                held += len(value)
        raw = row.raw and row.raw[:RAW_CHARACTERS]
        batch.append(Row(row.line, values, row.problem, row.file, raw))
        size += row.size
        if len(batch) == SHARD_ROWS or held > SHARD_BYTES:
            yield Shard(partial(rows_to_table, batch, converter), size)
            batch, size, held = [], 0, 0
    if batch:
        yield Shard(partial(rows_to_table, batch, converter), size)


def first_values(rows: Iterable[Row], columns: Iterable[str] = ()) -> dict[str, list[Any]]:
    """Return the values of each column in these rows. `columns` are included even if absent."""
    seen: dict[str, list[Any]] = {column: [] for column in columns}
    for row in rows:
        for column, value in row.values.items():
            if not _SURROGATE.search(column):
                seen.setdefault(column, []).append(value)
    return seen


def rows_to_table(rows: Sequence[Row], converter: Converter) -> pa.Table:
    """Convert rows to a table of `SCHEMA`."""
    problems = {index: row.problem for index, row in enumerate(rows) if row.problem}
    text_role = {"text": "id"} if converter.integer_text else {}  # an id may be an integer
    faults: dict[str, Problems] = {column: {} for column in converter.inputs}
    cells, lines = {}, pa.array([row.line for row in rows], pa.int64())
    for column, role in converter.inputs.items():
        values = [row.values.get(column) for row in rows]
        cells[column] = _column(column, text_role.get(role, role), values, faults[column])
    table = converter.convert(cells, lines, problems, faults)
    for name in converter.extras:
        values = [row.values.get(name) for row in rows]
        table = table.append_column(name, pa.array(values, SCHEMA.field(name).type))
    if any(row.file for row in rows):
        files = [row.file and _SURROGATE.sub("\ufffd", row.file) for row in rows]
        table = table.append_column("file", pa.array(files, pa.string()))
    return with_raw(table, lambda index: rows[index].raw)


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


def _column(column: str, role: str, values: list[Any], problems: Problems) -> pa.Array:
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
