"""A table in memory as a manifest, for the Python API."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, ManifestOptions, Shard
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.converter import Converter
from ctcaudit.manifests.parsing.python_rows import FIRST_ROWS
from ctcaudit.manifests.parsing.roles import KNOWN_NAMES, plain_name

NAME = "<table>"


def open_table(data: Any, options: ManifestOptions | None = None) -> Manifest:
    """Open an Arrow table, a pandas or polars frame, a Hugging Face dataset or a dict of lists."""
    options = options or ManifestOptions()
    table = _as_arrow(data, options)
    wanted = arrow_tables.telling_columns(table.schema, options)
    unique = len(set(table.column_names)) == table.num_columns
    first_rows = arrow_tables.select(table.slice(0, FIRST_ROWS), wanted if unique else [])
    converter = arrow_tables.bind_columns(NAME, table.schema, first_rows, options)
    return Manifest(
        name=NAME,
        format="table",
        shards=partial(_shards, table, converter),
        columns=converter.columns,
        size=table.num_rows,
        folder=Path(),
        roles=converter.roles,
        notes=converter.notes,
    )


def _as_arrow(data: Any, options: ManifestOptions) -> pa.Table:
    try:
        if hasattr(data, "with_format") and hasattr(data, "num_rows"):
            if isinstance(data, dict):
                raise InputError(
                    "the dataset has several splits", 'Pass one of them, as in dataset["train"].'
                )
            return data.with_format("arrow")[:]  # in the order that select() and shuffle() left
        if hasattr(data, "iloc"):  # other columns may hold objects that Arrow cannot convert
            known = KNOWN_NAMES | set(map(plain_name, options.roles.values()))
            names = {name: plain_name(str(name)) for name in data.columns}
            return pa.table(
                {
                    str(name): pa.array(data[name], from_pandas=True)
                    if plain in known or plain.endswith("_file_name")
                    else pa.nulls(len(data))
                    for name, plain in names.items()
                }
            )
        return pa.table(data)
    except InputError:
        raise
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"a {type(data).__name__} cannot be read as a table: {error}",
            "Pass a path, an Arrow table, a pandas or polars frame, or a Hugging Face dataset, "
            "with values of one type in each column.",
        ) from error


def _shards(table: pa.Table, converter: Converter) -> Iterator[Shard]:
    step = arrow_tables.MEDIA_BATCH_ROWS if "media" in converter.roles else arrow_tables.BATCH_ROWS
    for start in range(0, table.num_rows, step):
        part = arrow_tables.select(table.slice(start, step), list(converter.inputs))
        # A pickled slice would carry the whole table along.
        columns = [pa.concat_arrays(column.chunks) for column in part.columns]
        yield arrow_tables.table_shard(
            pa.table(columns, part.column_names), converter, part.num_rows
        )
