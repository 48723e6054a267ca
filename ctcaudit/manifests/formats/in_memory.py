"""Open a table in memory as a manifest, for the Python API."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.manifests.manifest import Manifest, ManifestOptions
from ctcaudit.manifests.parsing import arrow_tables
from ctcaudit.manifests.parsing.dict_rows import is_iterable_of_rows, read_rows
from ctcaudit.manifests.parsing.roles import KNOWN_NAMES, plain_name

NAME = "<table>"


def open_table(data: Any, options: ManifestOptions | None = None) -> Manifest:
    """Open a table of Arrow, pandas, polars or `datasets`, a dict of lists, or dicts as rows."""
    options = options or ManifestOptions()
    if is_iterable_of_rows(data):
        converter, size, shards = read_rows(NAME, data, options)
    else:
        table = _as_arrow(data, options)
        converter, size = arrow_tables.bind_table(NAME, table, options), table.num_rows
        shards = partial(arrow_tables.table_shards, table, converter, size)
    return Manifest(
        name=NAME,
        format="table",
        shards=shards,
        columns=converter.columns,
        size=size,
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
            known = (
                KNOWN_NAMES
                | {*arrow_tables.PREPARED_ROLES, arrow_tables.MASK}
                | set(map(plain_name, options.roles.values()))
            )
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
            "Pass a path, an Arrow table, a pandas or polars frame, a Hugging Face dataset or "
            "an iterable of dicts. A table needs values of one type in each column.",
        ) from error
