"""JSON with an object for each sample: one on each line, in an array, or keyed by id."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ctcaudit.manifests.formats.common import bind_rows, chunk_shards
from ctcaudit.manifests.manifest import Manifest, Shard
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.input_file import Chunk
from ctcaudit.manifests.parsing.json_text import (
    json_rows,
    parse_object,
    parse_with_arrow,
)
from ctcaudit.manifests.parsing.number_columns import NUMBER_ROLES
from ctcaudit.manifests.parsing.probe import Probe
from ctcaudit.manifests.parsing.python_rows import (
    BadRow,
    LineParser,
    Row,
    columns_to_table,
    first_values,
    parse_lines,
    read_lines,
    row_shards,
)
from ctcaudit.manifests.parsing.roles import FirstValues, PreferredColumns
from ctcaudit.manifests.writing.editors import edit_json
from ctcaudit.manifests.writing.storage import JsonDocument, TextFile
from ctcaudit.util.columns import one_array

Reshape = Callable[[Mapping[str, Any]], Mapping[str, Any]]  # flattens a toolkit's object
_LATE_ROLES = {role: role for role in ("offset", "start", "end", "duration")}


def open_json(
    probe: Probe,
    preferred: PreferredColumns | None = None,
    reshape: Reshape | None = None,
    late: Mapping[str, str] = _LATE_ROLES,
    only_fills_gaps: bool = False,
    needed: Collection[str] = (),
    **details: Any,
) -> Manifest:
    """Open a file of JSON objects, applying `reshape` to each.

    `late` maps roles to keys that an audio row may have although the first rows lack them. Set
    `only_fills_gaps` if `reshape` only fills in missing values, so that Arrow can parse the chunks
    that miss none.
    """
    file, layout = probe.text, probe.json_layout or "lines"
    rows = probe.json_rows or list(parse_lines(probe.lines * (layout == "lines"), parse_object))
    rows = [reshaped(row, reshape) for row in rows]
    converter, seen = bind_rows(probe, rows, preferred, needed), first_values(rows)
    if "audio" in converter.roles:
        taken = converter.roles.keys() | probe.options.roles.keys()
        late = {role: key for role, key in late.items() if role not in taken and key not in seen}
        converter = replace(converter, roles={**converter.roles, **late}, late=frozenset(late))
    parse = partial(_parse_and_reshape, reshape) if reshape else parse_object
    types = _json_types(converter, seen) if only_fills_gaps or not reshape else None

    def shards() -> Iterator[Shard]:
        if layout == "lines":
            return chunk_shards(file, partial(_read_chunk, types, parse, converter))
        return row_shards((reshaped(row, reshape) for row in json_rows(file, layout)), converter)

    edit = partial(edit_json, [[column] for column in converter.label_columns])
    storage = (TextFile if layout == "lines" else JsonDocument)(file, edit)
    return probe.manifest(converter, shards, (), file, storage=storage, **details)


def reshaped(row: Row, reshape: Reshape | None) -> Row:
    """Return the row with `reshape` applied to its values, or with the problem that it raised."""
    if reshape is None or row.problem:
        return row
    try:
        return row._replace(values=reshape(row.values))
    except BadRow as error:
        return row._replace(values={}, problem=error.problem)


def _parse_and_reshape(reshape: Reshape, line: str) -> Mapping[str, Any]:
    return reshape(parse_object(line))


def _read_chunk(
    types: pa.Schema | None, parse: LineParser, converter: Converter, chunk: Chunk
) -> pa.Table:
    """Parse a chunk of JSON lines with Arrow if it has these `types`, and else with `parse`."""
    table = None if types is None else read_with_arrow(chunk, types, converter)
    return read_lines(parse, converter, chunk) if table is None else table


def read_with_arrow(chunk: Chunk, types: pa.Schema, converter: Converter) -> pa.Table | None:
    """Parse a chunk, or return None unless each line has the given types, a label and a path."""
    table, lines = parse_with_arrow(chunk, types)
    needed = [converter.roles.get(role) for role in ("text", "audio")]
    if table is None or any(table[key].null_count for key in needed if key):
        return None
    cells = {column: one_array(table[column]) for column in types.names}
    return columns_to_table(chunk, cells, lines, converter)


def _json_types(converter: Converter, seen: FirstValues) -> pa.Schema:
    """Return the column types of the first rows. Arrow's own inference takes text for dates."""
    types = {}
    for column, role in converter.inputs.items():
        first = next((value for value in seen.get(column, ()) if value is not None), None)
        if role in NUMBER_ROLES and not isinstance(first, str):
            types[column] = pa.float64()
        elif role == "ids" and isinstance(first, list):
            types[column] = pa.list_(pa.int64())
        else:
            types[column] = pa.int64() if role == "id" and type(first) is int else pa.string()
    return pa.schema(types)
