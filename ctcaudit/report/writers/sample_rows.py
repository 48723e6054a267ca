"""Write the sample table as JSON Lines, CSV or Parquet, a block at a time."""

import json
from collections.abc import Callable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.report.report import Report
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.json_text import one_line
from ctcaudit.util.wording import escape_controls

_PLAIN_IN_JSON = r"^[ !$-\[\]-~]*$"  # printable ASCII, less the quote, # and the backslash
_PLAIN_IN_CSV = r'^[\pL\pM\pN !"$-~]*$'
_FORMULA = r"^\s*[=+\-@]"
_NUMBER = r"^[+\-][0-9.]+$"


def write_jsonl(report: Report, view: View, stream: BinaryIO) -> None:
    """Write a JSON object for each sample."""
    for table in report.store.tables():
        if table.num_rows:
            stream.write(json_objects(table, separator="\n"))
            stream.write(b"\n")


def write_csv(report: Report, view: View, stream: BinaryIO) -> None:
    """Write a header, then a row for each sample."""
    from pyarrow import csv

    for number, table in enumerate(report.store.tables()):
        cells = pa.table({name: _csv_cells(table[name]) for name in table.column_names})
        block = pa.BufferOutputStream()
        csv.write_csv(cells, block, csv.WriteOptions(include_header=number == 0))
        stream.write(block.getvalue())


def write_parquet(report: Report, view: View, stream: BinaryIO) -> None:
    """Write a row group for each block of samples."""
    from pyarrow import parquet

    tables = report.store.tables()
    first = next(tables)
    with parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def json_objects(table: pa.Table, separator: str) -> bytes:
    """Return the rows as JSON objects. Only values that need escaping pass through Python."""
    parts: list[str | pa.Array] = []
    for name in table.column_names:
        values = _json_values(table[name].combine_chunks()).fill_null("null")
        parts += [f"{', ' if parts else '{'}{json.dumps(name)}: ", values]
    objects = pc.binary_join_element_wise(*parts, "}", "")
    as_one_list = pa.ListArray.from_arrays([0, len(objects)], objects)
    return bytes(pc.binary_join(as_one_list, separator)[0].as_buffer())


def _json_values(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.cast(pa.string())
    if pa.types.is_floating(kind):
        finite = pc.if_else(pc.is_finite(values), values.cast(pa.float64()), None)
        return pc.replace_substring_regex(finite.cast(pa.string()), r"^(-?\d+)$", r"\1.0")
    if pa.types.is_string(kind):
        quoted = pc.binary_join_element_wise('"', values, '"', "")
        return _where_not(_PLAIN_IN_JSON, values, one_line, otherwise=quoted)
    if pa.types.is_list(kind) and not values.null_count:
        items = _json_values(values.values).fill_null("null")
        inside = pc.binary_join(pa.ListArray.from_arrays(values.offsets, items), ", ")
        return pc.binary_join_element_wise("[", inside, "]", "")
    return pa.array(map(one_line, values.to_pylist()), pa.string())


def _csv_cells(column: pa.ChunkedArray) -> pa.Array:
    """Escape a column so that no terminal, CI runner or spreadsheet interprets its text."""
    values = column.combine_chunks()
    if pa.types.is_list(values.type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), " ")
    if not pa.types.is_string(values.type):
        return values
    values = _where_not(_PLAIN_IN_CSV, values, escape_controls, otherwise=values)
    formula = pc.and_not(
        pc.match_substring_regex(values, _FORMULA), pc.match_substring_regex(values, _NUMBER)
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", values, ""), values)


def _where_not(
    pattern: str, values: pa.Array, convert: Callable[[str], str], otherwise: pa.Array
) -> pa.Array:
    """Return `convert(value)` for the values that do not match `pattern`, else `otherwise`."""
    special = pc.invert(pc.match_substring_regex(values, pattern)).fill_null(False)
    converted = pa.array(map(convert, values.filter(special).to_pylist()), pa.string())
    return pc.replace_with_mask(otherwise, special, converted) if len(converted) else otherwise
