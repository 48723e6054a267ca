"""Chunks of JSON lines: parsed by Arrow where that is safe, and otherwise in plain Python."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ctcaudit.manifests.parsing.arrow_first import ArrowFirstShard
from ctcaudit.manifests.parsing.converter import NUMBER_ROLES, Converter
from ctcaudit.manifests.parsing.input_file import line_spans
from ctcaudit.manifests.parsing.python_rows import LineParser, read_lines
from ctcaudit.manifests.parsing.roles import FirstValues
from ctcaudit.util.columns import one_array


@dataclass(frozen=True)
class JsonShard(ArrowFirstShard):
    """A chunk of JSON lines."""

    types: pa.Schema
    parse: LineParser  # plain JSON, except that it may fill in a missing label or path

    def read_with_python(self) -> pa.Table:
        """A line at a time."""
        return read_lines(self.chunk, self.parse, self.converter)

    def read_with_arrow(self) -> pa.Table | None:
        """Only if each line is one object, with the types of the first rows."""
        from pyarrow import json

        starts, stops = line_spans(self.chunk.data)
        lines = np.flatnonzero(stops > starts)
        codes = np.frombuffer(self.chunk.data, np.uint8)
        # No object can go on from a line that ends in } to one that starts with {. With as many
        # rows as lines, each line is then one row.
        if (codes[starts[lines]] != ord("{")).any() or (codes[stops[lines] - 1] != ord("}")).any():
            return None
        try:
            table = json.read_json(
                pa.BufferReader(self.chunk.data),
                json.ReadOptions(use_threads=False, block_size=1 << 30),
                json.ParseOptions(explicit_schema=self.types, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        needed = [self.converter.roles.get(role) for role in ("text", "audio")]
        if table.num_rows != len(lines) or any(table[key].null_count for key in needed if key):
            return None
        cells = {column: one_array(table[column]) for column in self.types.names}
        return self.convert(cells, lines)


def json_types(converter: Converter, seen: FirstValues) -> pa.Schema:
    """The types that the first rows have. Arrow must not infer them: it takes text for dates."""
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
